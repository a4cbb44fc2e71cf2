#include "policy/live.h"

#include "base/path.h"
#include "base/text.h"
#include "policy/decide.h"
#include "policy/keys.h"

static int read_flag_value(struct arena *arena, const struct key *key, const char *text, void *list,
			   struct error *err)
{
	static const struct origin origin = { "cordon grant", "/" };
	return key->type->read(arena, key, node_new_text(arena, &origin, arena_strdup(arena, text)),
			       list, err);
}

int read_live_host(struct arena *arena, const struct policy *policy, const char *text,
		   struct net_entry *entry, struct error *err)
{
	static const char *const keys[] = { "task.never_touch", "agent.scope.out_of_scope" };
	net_entry_list read = { 0 };
	if (read_flag_value(arena, &(struct key){ "--allow", &type_allow }, text, &read, err) < 0)
		return -1;
	*entry = read.at[0];
	vec_each(denial, &policy->network.deny)
		if (net_entry_contains(denial, entry))
			return fail(err, "%s is ruled out by '%s' in network.deny", entry->text,
				    denial->text);
	array_each(key, keys) {
		const struct node *list = policy_node(policy->document, *key);
		for (size_t i = 0; list && i < list->items.len; i++)
			if (check_never_reached(arena, *key, list->items.at[i], policy, &read,
						err) < 0)
				return -1;
	}
	return check_spares_models(policy, entry, err);
}

int read_live_port(struct arena *arena, const char *text, struct published_port *port,
		   struct error *err)
{
	published_port_list read = { 0 };
	if (read_flag_value(arena, &(struct key){ "--publish", &type_published }, text, &read,
			    err) < 0)
		return -1;
	*port = read.at[0];
	return 0;
}

int read_live_mount(struct arena *arena, const struct policy *policy, const char *text,
		    struct policy *widened, struct error *err)
{
	const struct node *never_touch = policy_node(policy->document, "task.never_touch");
	const char *path = path_clean(arena, "/", text);
	*widened = *policy;
	widened->mounts = (mount_list){ 0 };
	vec_extend(arena, &widened->mounts, &policy->mounts);
	vec_push(arena, &widened->mounts,
		 (struct mount){ .path = path,
				 .at = path_join(arena, LIVE_MOUNTS, path_name(path)) });
	for (size_t i = 0; never_touch && i < never_touch->items.len; i++)
		if (check_never_touch(arena, never_touch->items.at[i], widened, err) < 0)
			return -1;
	path = path_real_so_far(arena, path);
	vec_each(file, &policy->credential_files)
		if (path_within(path, *file))
			return fail(err, "%s holds a credential of the broker", *file);
	if (policy->file && policy->network.parent_proxy.password &&
	    path_within(path, path_real_so_far(arena, policy->file)))
		return fail(err, "%s holds the password of network.parent_proxy", policy->file);
	return 0;
}

bool policy_remove_host(struct arena *arena, struct policy *policy, const char *text)
{
	net_entry_list all = policy->network.allow;
	policy->network.allow = (net_entry_list){ 0 };
	vec_each(entry, &all)
		if (!text_equal(entry->text, text))
			vec_push(arena, &policy->network.allow, *entry);
	return policy->network.allow.len < all.len;
}
