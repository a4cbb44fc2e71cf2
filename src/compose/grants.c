/* What a Compose file asks of the host, against what the operator's policy gives. */
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "compose/compose.h"

struct review {
	struct arena *arena;
	const struct policy *terms;
	struct project *project;
	const struct compose_service *service;
};

/* What is mounted is always the policy's path, so a link of the task's gains nothing. */
static bool is_grant_of(struct arena *arena, const struct mount *mount, const struct bind *bind)
{
	return text_equal(mount->path, bind->path) ||
	       text_equal(path_real_so_far(arena, mount->path),
			  path_real_so_far(arena, bind->path));
}

const struct mount *grant_of(struct arena *arena, const struct policy *terms,
			     const struct bind *bind)
{
	vec_each(mount, &terms->mounts)
		if (is_grant_of(arena, mount, bind))
			return mount;
	return NULL;
}

bool is_workspace_bind(struct arena *arena, const struct policy *terms, const struct bind *bind)
{
	return terms->workspace.path && terms->workspace.mode != WORKSPACE_EMPTY &&
	       !bind->is_read_only && !policy_node(terms->document, "workspace.at") &&
	       !grant_of(arena, terms, bind) &&
	       is_grant_of(arena, &(struct mount){ .path = terms->workspace.path }, bind);
}

static bool is_bound(struct arena *arena, const struct project *project, const struct mount *mount)
{
	vec_each(service, &project->services)
		vec_each(bind, &service->binds)
			if (is_grant_of(arena, mount, bind))
				return true;
	return false;
}

void remove_bound_mounts(struct arena *arena, const struct policy *terms,
			 const struct project *project, struct node *root)
{
	struct node *kept = node_new(arena, root->origin, NODE_LIST);
	vec_each(mount, &terms->mounts)
		if (!is_bound(arena, project, mount))
			vec_push(arena, &kept->items, (struct node *)mount->grant.source);
	node_put(arena, root, "mounts", kept);
}

static struct finding finding_of(const struct review *review, const struct node *place,
				 const char *key, const char *text)
{
	return (struct finding){ place, review->service->name, key, text };
}

static void check_bind(const struct review *review, const struct bind *bind)
{
	struct arena *arena = review->arena;
	const struct mount *grant = grant_of(arena, review->terms, bind);
	struct stat st;
	if (is_workspace_bind(arena, review->terms, bind))
		return;
	/* Only a folder can be private. */
	bool is_file = stat(bind->path, &st) == 0 && !S_ISDIR(st.st_mode);
	const char *flag = text_shell_word(
		arena, arena_printf(arena, "%s%s", bind->path,
				    bind->is_read_only || is_file ? "" : ":private"));
	const char *real = path_real_so_far(arena, bind->path);
	if (!grant) {
		/* Whoever pastes the flag must know what it would show. */
		const char *text = arena_printf(
			arena, "%s is a path of the host%s%s; --mount %s grants it%s", bind->path,
			text_equal(real, bind->path) ? "" : ", and leads through a link to ",
			text_equal(real, bind->path) ? "" : real, flag,
			text_ends(flag, ":private")
				? ", as a throw-away copy; with -w in its place, changes are kept"
				: "");
		project_refuse(arena, review->project,
			       finding_of(review, bind->place, "volumes", text));
	} else if (!bind->is_read_only && !grant->write && !grant->is_private) {
		const char *remedy =
			is_file ? ""
				: arena_printf(arena, "; --mount %s gives a writable copy", flag);
		const char *text = arena_printf(arena, "%s is read-only, as the policy mounts it%s",
						bind->at, remedy);
		project_announce(arena, review->project,
				 finding_of(review, bind->place, "volumes", text));
	}
}

/* host-gateway stands for the host, so there the operator's address is the one. */
static void check_extra_host(const struct review *review, const struct extra_host *extra)
{
	struct host name;
	struct ip address;
	bool is_address = ip_parse(extra->address, &address);
	const struct ip *fixed = host_parse_text(extra->name, &name)
					 ? fixed_address_of(&review->terms->network, &name)
					 : NULL;
	if (fixed && (is_address ? !memcmp(fixed, &address, sizeof address)
				 : text_equal(extra->address, "host-gateway")))
		return;
	const char *text = arena_printf(
		review->arena,
		"only the policy can lead %s to %.64s; --set network.hosts.%s=%s does", extra->name,
		extra->address, extra->name, is_address ? extra->address : "ADDRESS");
	project_refuse(review->arena, review->project,
		       finding_of(review, extra->place, "extra_hosts", text));
}

static void check_wish(const struct review *review, const struct wish *wish, const char *name,
		       const struct limit *ceiling, const char *wanted)
{
	const struct node *peers = node_get(review->terms->document, "peers");
	const struct node *own = peers ? node_get(peers, review->service->name) : NULL;
	if (wish->value <= ceiling->value || (own && policy_node(own, name)))
		return;
	const char *text = arena_printf(
		review->arena, "the policy's %s is lower, and holds; --set %s=%s raises it", name,
		name, wanted);
	project_announce(review->arena, review->project,
			 finding_of(review, wish->place, wish->key, text));
}

static void check_wishes(const struct review *review)
{
	const struct compose_service *service = review->service;
	const struct limits *limits = &review->terms->limits;
	check_wish(review, &service->memory, "limits.memory", &limits->memory,
		   format_size(service->memory.value).text);
	check_wish(review, &service->shared_memory, "limits.tmp", &limits->tmp,
		   format_size(service->shared_memory.value).text);
	check_wish(review, &service->cpus, "limits.cpus", &limits->cpus,
		   arena_printf(review->arena, "%g", (double)service->cpus.value / 1000));
	check_wish(review, &service->pids, "limits.pids", &limits->pids,
		   arena_printf(review->arena, "%ju", (uintmax_t)service->pids.value));
}

void check_grants(struct arena *arena, const struct policy *terms, struct project *project)
{
	vec_each(service, &project->services) {
		const struct review review = { arena, terms, project, service };
		vec_each(bind, &service->binds)
			check_bind(&review, bind);
		vec_each(extra, &service->extra_hosts)
			check_extra_host(&review, extra);
		check_wishes(&review);
	}
}
