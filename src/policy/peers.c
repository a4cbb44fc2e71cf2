/* Who reaches whom and who waits for whom, and the checks on that. */
#include "policy/peers.h"

#include <ctype.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/keys.h"

int member_named(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < member_count(policy); i++)
		if (member_at(policy, i)->name && text_equal(member_at(policy, i)->name, name))
			return (int)i;
	return -1;
}

static void add_folded(struct arena *arena, string_list *names, const char *name)
{
	if (!name)
		return;
	char *folded = arena_strdup(arena, name);
	for (char *letter = folded; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	list_add_once(arena, names, folded);
}

string_list member_names(struct arena *arena, const struct peer *member)
{
	string_list names = { 0 };
	add_folded(arena, &names, member->name);
	add_folded(arena, &names, member->hostname);
	vec_each(alias, &member->aliases.names)
		add_folded(arena, &names, *alias);
	return names;
}

static bool is_on(const struct peer *member, const char *network)
{
	return member->networks.stated ? list_has(&member->networks.names, network)
				       : text_equal(network, DEFAULT_NETWORK);
}

static bool share_network(const struct peer *one, const struct peer *other)
{
	return one->networks.stated ? vec_any(name, &one->networks.names, is_on(other, *name))
				    : is_on(other, DEFAULT_NETWORK);
}

bool member_reaches(const struct policy *policy, size_t from, size_t to)
{
	return from != to && member_at(policy, to)->name &&
	       share_network(member_at(policy, from), member_at(policy, to));
}

static uint64_t named_in_after(const struct policy *policy, size_t index)
{
	uint64_t members = 0;
	vec_each(name, &member_at(policy, index)->after.names) {
		int other = member_named(policy, *name);
		members |= other < 0 ? 0 : 1ULL << other;
	}
	return members;
}

/* Those that it waits for through the `after` of others too. */
static uint64_t named_transitively(const struct policy *policy, size_t index)
{
	uint64_t members = named_in_after(policy, index), seen = 0;
	while (members != seen) {
		size_t next = (size_t)__builtin_ctzll(members & ~seen);
		seen |= 1ULL << next;
		members |= named_in_after(policy, next);
	}
	return members;
}

uint64_t member_waits_for(const struct policy *policy, size_t index)
{
	if (member_at(policy, index)->after.stated)
		return named_in_after(policy, index);
	uint64_t members = 0;
	for (size_t i = 1; i < member_count(policy); i++)
		members |= named_transitively(policy, i) & 1 ? 0 : 1ULL << i;
	return members;
}

static const char *key_of(struct arena *arena, const struct policy *policy, size_t index)
{
	return index ? arena_printf(arena, "peers.%s", member_at(policy, index)->name) : "self";
}

static int check_order(const struct policy *policy, size_t index, struct error *err)
{
	vec_each(name, &member_at(policy, index)->after.names)
		if (member_named(policy, *name) < 0)
			return fail(err, "after: '%s' is neither a peer nor self.name", *name);
	if (named_transitively(policy, index) & 1ULL << index)
		return fail(err, "it would wait for itself; a peer without `after` waits for the "
				 "one before it, and `after: []` for none");
	return 0;
}

static int check_names(struct arena *arena, const struct policy *policy, size_t index,
		       struct error *err)
{
	const struct peer *member = member_at(policy, index);
	string_list names = member_names(arena, member);
	if (member->name && member_named(policy, member->name) != (int)index)
		return fail(err, "self.name is %s too", member->name);
	for (size_t i = 0; i < index; i++) {
		string_list taken = member_names(arena, member_at(policy, i));
		vec_each(name, &names)
			if (list_has(&taken, *name) && share_network(member, member_at(policy, i)))
				return fail(err, "%s has the name %s too, on the same network",
					    key_of(arena, policy, i), *name);
	}
	vec_each(name, &names)
		if ((policy->model.provider != PROVIDER_NONE && is_model_host(*name)) ||
		    vec_any(service, &policy->services, text_equal(service->url.host.text, *name)))
			return fail(err, "the name %s leads to the model or a service", *name);
	return 0;
}

/* A peer's supervisor is told of neither the credentials nor the policy's file. */
static int check_mounts(struct arena *arena, const struct policy *policy, const struct peer *peer,
			struct error *err)
{
	const char *own = policy->file ? path_real_so_far(arena, policy->file) : NULL;
	vec_each(mount, &peer->mounts) {
		const char *real = path_real_so_far(arena, mount->path);
		vec_each(file, &policy->credential_files)
			if (path_within(real, *file))
				return fail(err, "its mount %s has the credential %s", mount->path,
					    *file);
		if (own && path_within(real, own) &&
		    (mount->write || policy->network.parent_proxy.password))
			return fail(err, "its mount %s would let it %s the policy", mount->path,
				    mount->write ? "change" : "read the proxy's password in");
	}
	return 0;
}

static int check_excluded(struct arena *arena, const struct node *root, const struct policy *policy,
			  const struct peer *peer, struct error *err)
{
	const struct node *never = policy_node(root, "task.never_touch"),
			  *excluded = policy_node(root, "agent.scope.out_of_scope");
	struct policy own = *policy;
	own.workspace.path = own.home = NULL;
	own.cache = false;
	own.workspace.mode = WORKSPACE_EMPTY;
	own.mounts = peer->mounts;
	for (size_t i = 0; never && i < never->items.len; i++)
		if (check_never_reached(arena, "task.never_touch", never->items.at[i], policy,
					&peer->allow, err) < 0 ||
		    (peer->mounts.len &&
		     check_never_touch(arena, never->items.at[i], &own, err) < 0))
			return -1;
	for (size_t i = 0; excluded && i < excluded->items.len; i++)
		if (check_never_reached(arena, "agent.scope.out_of_scope", excluded->items.at[i],
					policy, &peer->allow, err) < 0)
			return -1;
	return 0;
}

int complete_peers(struct arena *arena, const struct node *root, struct policy *policy,
		   struct error *err)
{
	policy->self.source = node_get(root, "self");
	if (policy->self.aliases.names.len && !policy->self.name)
		return fail_at(policy->self.source, err, "self.aliases needs self.name");
	/* The default is spelt out, so that the order survives any reordering of the keys. */
	vec_each(peer, &policy->peers) {
		if (!peer->after.stated && peer > policy->peers.at)
			vec_push(arena, &peer->after.names, peer[-1].name);
		peer->after.stated = true;
	}
	for (size_t i = 0; i < member_count(policy); i++) {
		const struct peer *member = member_at(policy, i);
		if (!member->source)
			continue;
		if (check_order(policy, i, err) < 0 || check_names(arena, policy, i, err) < 0 ||
		    check_mounts(arena, policy, member, err) < 0)
			return blame_field(member->source, key_of(arena, policy, i), err);
		if (i && check_excluded(arena, root, policy, member, err) < 0)
			return -1;
	}
	if (policy->peers.len && policy->runtime_traits->has_variants)
		return fail_at(node_get(root, "peers"), err,
			       "peers cannot run on %s, whose containers cannot set up their own "
			       "network; choose native, runsc or a microVM",
			       policy->runtime);
	return 0;
}

string_list granted_hosts(struct arena *arena, const struct policy *policy)
{
	string_list hosts = { 0 };
	vec_each(entry, &policy->network.allow)
		vec_push(arena, &hosts, entry->text);
	vec_each(service, &policy->services)
		vec_push(arena, &hosts, service->url.text);
	for (size_t i = 1; i < member_count(policy); i++)
		if (member_reaches(policy, 0, i))
			vec_push(arena, &hosts, member_at(policy, i)->name);
	return hosts;
}
