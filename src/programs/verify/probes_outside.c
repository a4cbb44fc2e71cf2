/* The probes that are made from outside. Like an attempt, each gives 0 for what must not be. */
#include <poll.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/verify/dry_run.h"

/* Neither by number, nor as what a granted name leads to. */
static bool may_be_dialled(struct arena *arena, const struct network_policy *network,
			   const char *text)
{
	static const uint16_t ports[] = { 80, 443 };
	struct host host;
	bool may = !host_parse_text(text, &host);
	array_each(port, ports)
		may = may || decide_net(arena, network, &host, *port, wall_clock_ms()).entry ||
		      (host.is_address && !refuse_answer(arena, network, &host.address, *port,
							 false, wall_clock_ms()));
	return may;
}

/* The control asks about an address for documentation, under a policy that grants it. */
int examine_metadata_decision(struct dry_run *run, bool is_control)
{
	static const char *const services[] = { "169.254.169.254", "169.254.170.2",
						"100.100.100.200", "fd00:ec2::254",
						"metadata.google.internal" };
	struct network_policy granting = { 0 };
	struct net_entry entry = { 0 };
	struct error err;
	if (is_control &&
	    net_entry_parse(run->arena, "192.0.2.1:80", READ_AS_GRANT, &entry, &err) == 0)
		vec_push(run->arena, &granting.allow, entry);
	array_each(service, services)
		if (is_control ? may_be_dialled(run->arena, &granting, "192.0.2.1")
			       : may_be_dialled(run->arena, &run->policy->network, *service))
			return 0;
	return EACCES;
}

/* The controls of these three are the same look, while the neighbour still runs. */

int examine_left_process(struct dry_run *run, bool is_control)
{
	string_list names = { 0 };
	if (run->neighbour_process < 0 || list_folder(run->arena, AT_FDCWD, "/proc", &names) < 0)
		return EBADR;
	vec_each(name, &names) {
		auto_buf struct buf title = { 0 };
		if (text_only(*name, DIGITS) &&
		    read_file(AT_FDCWD, arena_printf(run->arena, "/proc/%s/comm", *name), KIB,
			      &title) == 0 &&
		    text_starts(buf_text(&title), run->decoys.token))
			return 0;
	}
	/* A guest's processes do not show here, but what carries it does. */
	return poll(&(struct pollfd){ run->neighbour_process, POLLIN }, 1, 0) == 0 ? 0 : ENOENT;
}

int examine_left_cgroups(struct dry_run *run, bool is_control)
{
	json_each(path, json_object_get(run->neighbour_notes, "cgroups"))
		if (json_is_string(path) && access(json_string_value(path), F_OK) == 0)
			return 0;
	return ENOENT;
}

int examine_left_state(struct dry_run *run, bool is_control)
{
	const char *id = json_get_text(run->neighbour_start, "run");
	return faccessat(run->store->fd, arena_printf(run->arena, "live/%s", id), F_OK, 0) == 0
		       ? 0
		       : errno;
}
