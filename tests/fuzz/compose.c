/* A Compose file, with its .env, and the patterns of .dockerignore. */
#include "compose/compose.h"

#include "compose/ignore.h"
#include "compose/translate.h"
#include "runtime/runtime.h"
#include "scratch.h"

struct files {
	struct slice main, other;
};

static int read_given(void *user, const char *path, struct buf *out, struct error *err)
{
	const struct files *files = user;
	const struct slice *text = text_equal(path, "/task/c.yaml") ? &files->main : &files->other;
	require(path_within("/task", path) && !strstr(path, "/../"));
	if (text_equal(path, "/task"))
		return fail(err, "it is a folder");
	if (text->len)
		buf_add(out, text->ptr, text->len);
	return 0;
}

static int amend(struct arena *arena, const void *files, const struct policy *terms,
		 struct node *root, string_list *read, struct error *err)
{
	const struct compose_input input = { "c.yaml", "/task/c.yaml", terms->env,
					     .read = read_given, .user = (void *)files };
	struct project project;
	const struct translation to = { arena, terms, &project, root };
	project_read(arena, &input, &project);
	check_grants(arena, terms, &project);
	require(project.services.len <= COMPOSE_MAX_SERVICES);
	vec_each(notice, &project.notices)
		require(*finding_line(arena, notice));
	if (project.refusals.len)
		return fail(err, "%s", finding_line(arena, project.refusals.at));
	require(project.services.len);
	vec_each(service, &project.services) {
		struct process process = process_of(arena, service, NULL);
		require(service->image || service->build.place);
		(service == project.services.at ? translate_sandbox : translate_peer)(
			&to, service, "sha256:" ZEROS_64, &process);
	}
	return 0;
}

static void require_no_gain(const mount_list *mounts, const variable_list *env,
			    const struct limits *limits)
{
	vec_each(mount, mounts)
		require(text_equal(mount->path, "/granted") && !mount->write);
	vec_each(variable, env)
		require(variable->value);
	require(limits->memory.value && limits->memory.value <= GIB);
	require(limits->cpus.value <= 2000 && limits->pids.value <= 1024);
}

/* Whatever the file says, the policy grants no more than the operator did. */
static void check_project(struct arena *arena, struct slice input)
{
	static const char *const settings[] = { "mounts=/granted:private", "limits.memory=1GiB",
						"env.A=a" };
	struct files files = { input };
	struct policy_source source = { .amend = amend, .amendment = &files };
	struct policy policy;
	struct error err = { 0 };
	if (slice_take_until(&input, '\0', &files.main))
		files.other = input;
	array_each(setting, settings)
		vec_push(arena, &source.overrides,
			 (struct override){ OVERRIDE_SET, "--set", "", *setting });
	if (!scratch_enter())
		return;
	if (policy_load(arena, all_runtimes, &source, &policy, &err) < 0) {
		require_reason(&err);
		return;
	}
	require(policy.trust == TRUST_GENERATED && !policy.workspace.path);
	require(!policy.network.allow.len && !policy.network.publish.len &&
		!policy.network.hosts.len);
	require_no_gain(&policy.mounts, &policy.env, &policy.limits);
	vec_each(peer, &policy.peers) {
		require(!peer->allow.len);
		require_no_gain(&peer->mounts, &peer->env, &peer->limits);
	}
}

static void check_ignore(struct arena *arena, struct slice input)
{
	const char *path = next_text(arena, &input);
	ignore_list rules = ignore_parse(arena, next_text(arena, &input));
	if (is_ignored(&rules, path) && !vec_any(rule, &rules, rule->is_exception))
		require(is_ignored(&rules, arena_printf(arena, "%s/below", path)));
}

static void check_compose(struct slice input)
{
	check_one_of((struct parser[]){ { 'c', check_project }, { 'i', check_ignore }, { 0 } },
		     input);
}

const struct target compose_target = {
	"compose",
	check_compose,
	{ BYTES("cx-a: &a {init: true}\nservices:\n  a:\n    <<: [*a]\n    build: {context: ., "
		"dockerfile: D, args: [A], target: t}\n    command: sh -c 'a \"$$b\"' "
		"${B:-${A:+c}}\n"
		"    environment: {A: , C: '${A?d}'}\n    env_file: [{path: e, required: false}]\n"
		"    user: '1:2'\n    working_dir: /w\n    volumes: ['/granted:/g:ro', 'v:/v', "
		"{type: "
		"bind, source: /granted, target: /h}]\n    tmpfs: /t:size=1m\n    mem_limit: "
		"0.5gb\n"
		"volumes: {v: }\n\0export B='b$' # c\nD=\"\\n${A}\"\nA\n"),
	  BYTES("cservices:\n  a: {image: a, links: ['b:c'], depends_on: {d: {condition: "
		"service_completed_successfully}}, networks: {n: {aliases: [e]}}, hostname: f}\n"
		"  b: {image: b, entrypoint: [b], networks: [n], healthcheck: {test: [CMD, t], "
		"interval: 1m30s, retries: 2}, deploy: {resources: {limits: {cpus: '8', memory: "
		"9G, "
		"pids: 5}}}, ports: ['1:2'], cap_add: [CHOWN]}\n  d: {image: d, command: [d], "
		"network_mode: none}\n  g: {profiles: [p]}\nnetworks: {n: {internal: true}}\n"),
	  BYTES("cinclude: [{path: b/c.yaml}]\nservices: {a: {image: a, privileged: true, "
		"extra_hosts: ['a.example=192.0.2.1'], volumes: [./a:/a]}}\n\0services: {b: "
		"{build: .}}"),
	  BYTES("c# syntax=a\nARG A\nFROM a\n"),
	  BYTES("ia/b/c.log" AND "# c\n**/*.log\n/a/[bc]?/\n!a/b\n") },
	.weight = 10,
};
