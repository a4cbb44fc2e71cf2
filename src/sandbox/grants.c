/* `cordon grant` and `cordon revoke`. A grant is on record before it can be used. */
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/live.h"
#include "sandbox/sandbox.h"

enum {
	MOST_GRANTS = 1000
};

struct amendment {
	struct sandbox *sandbox;
	struct arena *arena;
	const char *option, *text;
	const struct ucred *who;
};

static bool record(const struct amendment *change, const char *event, const char *value)
{
	return context_record(&change->sandbox->context, event,
			      json_pack("{sosisi}", change->option, json_text(value), "uid",
					change->who->uid, "pid", change->who->pid));
}

/* The broker looks a service up at the launch only if some grant could then lead to its address. */
static int check_services_are_known(const struct sandbox *sandbox, const struct net_entry *entry,
				    struct error *err)
{
	const struct network_policy *network = &sandbox->policy.network;
	vec_each(service, &sandbox->policy.services)
		if (net_entry_reaches_addresses(entry, service->url.port) &&
		    !network->parent_proxy.port && !service_fixed_address(network, service) &&
		    !vec_any(known, &sandbox->network.broker.addresses, known->service == service))
			return fail(
				err,
				"%s could lead round the broker to services.%s, whose address is "
				"not known yet; grant a name, or give this at the start",
				entry->text, service->name);
	return 0;
}

/* Leaves the entry's own spelling in the change. */
static int add_host(struct amendment *change, bool is_stored, struct error *err)
{
	struct sandbox *sandbox = change->sandbox;
	struct network *network = &sandbox->network;
	struct policy widened = sandbox->policy;
	struct net_entry entry;
	if (read_live_host(change->arena, &widened, change->text, &entry, err) < 0 ||
	    check_services_are_known(sandbox, &entry, err) < 0)
		return -1;
	change->text = entry.text;
	policy_remove_host(change->arena, &widened, entry.text);
	vec_push(change->arena, &widened.network.allow, entry);
	route_table routes = routes_of(change->arena, &widened),
		    added = { &routes.at[routes.len - 1], 1 };
	if (publish_check_routes(&network->publishing, &routes, err) < 0 ||
	    (is_stored && project_set_host(sandbox->context.store,
					   sandbox->workspace.plan.sweep.rules.roots.at[0].path,
					   entry.text, true, err) < 0))
		return -1;
	if (!record(change, "grant", entry.text))
		return fail(err, UNRECORDED);
	sandbox->policy.network.allow = widened.network.allow;
	network->routes = routes;
	routes_announce(&added, NULL, network->init);
	/* A client may still have the name's address from an earlier look-up. */
	if (entry.kind == ENTRY_NAME && !host_is_localhost(&entry.host))
		routes_announce(&added, &entry.host, network->init);
	return 0;
}

static void approve_granted_hosts(const struct amendment *change)
{
	struct approvals *approvals = &change->sandbox->admission.approvals;
	json_auto_t *waiting = approvals_to_json(approvals);
	json_each(approval, waiting) {
		struct host host;
		uint16_t port = 0;
		if (text_equal(json_get_text(approval, "capability"), CAPABILITY_UNKNOWN_HOST) &&
		    authority_parse(slice_of_text(json_get_text(approval, "target")), &host,
				    &port) &&
		    decide_net(change->arena, &change->sandbox->policy.network, &host, port,
			       wall_clock_ms())
			    .entry)
			approvals_answer(approvals, json_get_text(approval, "id"), ANSWER_ONCE,
					 "grant", change->who, &(struct error){ 0 });
	}
}

static const char *grant_host(struct amendment *change, struct error *err)
{
	if (add_host(change, false, err) < 0)
		return NULL;
	approve_granted_hosts(change);
	return arena_printf(change->arena, "it may now reach %s", change->text);
}

static const char *revoke_host(struct amendment *change, struct error *err)
{
	struct sandbox *sandbox = change->sandbox;
	struct net_entry entry = { 0 };
	string_list granted = { 0 }, overlapping = { 0 };
	if (net_entry_parse(change->arena, change->text, READ_AS_GRANT, &entry, err) < 0)
		return NULL;
	bool was_granted = policy_remove_host(change->arena, &sandbox->policy, entry.text);
	vec_each(other, &sandbox->policy.network.allow) {
		vec_push(change->arena, &granted, other->text);
		if (net_entry_contains(other, &entry))
			vec_push(change->arena, &overlapping, other->text);
	}
	if (was_granted) {
		sandbox->network.routes = routes_of(change->arena, &sandbox->policy);
		connections_cut(&sandbox->network.connections, &entry);
		record(change, "revoke", entry.text);
	}
	if (overlapping.len)
		return fail_null(err, "%s can still be reached, by the grant of %s; revoke that",
				 entry.text, text_list(change->arena, &overlapping, ""));
	return was_granted ? arena_printf(change->arena, "it may no longer reach %s", entry.text)
			   : fail_null(err, "it has no grant of %s; it has %s", entry.text,
				       text_list(change->arena, &granted, "none"));
}

static const char *grant_port(struct amendment *change, struct error *err)
{
	struct network *network = &change->sandbox->network;
	struct published_port port;
	if (read_live_port(change->arena, change->text, &port, err) < 0 ||
	    publish_port(&network->publishing, &network->routes, &port, err) < 0)
		return NULL;
	if (record(change, "grant",
		   arena_printf(change->arena, "%u:%u", port.outside, port.inside)))
		return arena_printf(change->arena, "127.0.0.1:%u now leads to its port %u",
				    port.outside, port.inside);
	publish_withdraw(&network->publishing, port.outside);
	return fail_null(err, UNRECORDED);
}

static const char *revoke_port(struct amendment *change, struct error *err)
{
	struct published_port port;
	if (read_live_port(change->arena, change->text, &port, err) < 0)
		return NULL;
	if (!publish_withdraw(&change->sandbox->network.publishing, port.outside))
		return fail_null(err, "it has not published the host's port %u", port.outside);
	record(change, "revoke", arena_printf(change->arena, "%u", port.outside));
	return arena_printf(change->arena, "127.0.0.1:%u is closed", port.outside);
}

static const char *grant_mount(struct amendment *change, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct share share;
	if (live_mount_plan(change->sandbox, &arena, change->text, &share, err) < 0)
		return NULL;
	vec_each(mount, &change->sandbox->live_mounts)
		if (text_equal(mount->path, share.source))
			return fail_null(err, "%s is at %s already", mount->path, mount->at);
	if (!record(change, "grant", share.source))
		return fail_null(err, UNRECORDED);
	if (live_mount_add(change->sandbox, &share, err) == 0)
		return arena_printf(change->arena, "it may now read %s, at %s", share.source,
				    share.at);
	record(change, "revoke", share.source);
	return NULL;
}

static const char *revoke_mount(struct amendment *change, struct error *err)
{
	const char *path =
		path_real_so_far(change->arena, path_clean(change->arena, "/", change->text));
	vec_each(mount, &change->sandbox->live_mounts) {
		if (!text_equal(mount->path, path) && !text_equal(mount->at, path))
			continue;
		path = mount->path;
		if (live_mount_remove(change->sandbox, mount, err) < 0)
			return NULL;
		record(change, "revoke", path);
		return arena_printf(change->arena,
				    "%s is unmounted; a process that has a file or folder of it "
				    "open keeps that until it ends",
				    path);
	}
	return fail_null(
		err,
		"`cordon grant` has not mounted %s; a mount from the start ends only with the run",
		path);
}

const char *grants_change(void *user, const struct order *order, const struct ucred *who,
			  struct error *err)
{
	static const struct {
		const char *option;
		const char *(*grant)(struct amendment *, struct error *),
			*(*revoke)(struct amendment *, struct error *);
	} kinds[] = { { "allow", grant_host, revoke_host },
		      { "publish", grant_port, revoke_port },
		      { "mount", grant_mount, revoke_mount } };
	struct sandbox *sandbox = user;
	const char *const *words = order->steps.at[0].at;
	struct amendment change = { sandbox, sandbox->context.arena, words[0], words[1], who };
	if (order->kind == REQUEST_GRANT && sandbox->live_grants++ >= MOST_GRANTS)
		return fail_null(err, "a run takes at most %d grants", MOST_GRANTS);
	array_each(kind, kinds)
		if (text_equal(kind->option, change.option))
			return (order->kind == REQUEST_GRANT ? kind->grant : kind->revoke)(&change,
											   err);
	return fail_null(err, "the request is malformed");
}

int grants_take_answer(void *user, const char *target, enum answer answer, const struct ucred *who,
		       struct error *err)
{
	struct sandbox *sandbox = user;
	if (answer == ANSWER_FOR_PROJECT && !sandbox->policy.client.home)
		return fail(err, "only `cordon code` keeps hosts for a project; use --for run");
	return add_host(
		&(struct amendment){ sandbox, sandbox->context.arena, "allow", target, who },
		answer == ANSWER_FOR_PROJECT, err);
}
