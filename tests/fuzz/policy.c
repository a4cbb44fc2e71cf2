/* A policy, from a file or from flags. */
#include <dlfcn.h>

#include "policy/decide.h"
#include "programs/batch/frozen.h"
#include "runtime/runtime.h"
#include "scratch.h"

/* What is accepted can be shown, and means the same when a batch reads that back. */
static void check_source(struct arena *arena, const struct policy_source *source)
{
	static void *loaded;
	struct policy policy, again;
	struct error err = { 0 };
	auto_buf struct buf shown = { 0 };
	/* The scratch folder has no libraries. */
	if (!loaded && dlopen("libidn2.so.0", RTLD_NOW))
		loaded = dlopen("libpsl.so.5", RTLD_NOW);
	require(setenv("HOME", "/home/u", 1) == 0);
	if (!scratch_enter())
		return;
	mkdir("/work", 0700);
	require(chdir("/work") == 0);
	if (policy_load(arena, all_runtimes, source, &policy, &err) < 0) {
		require_reason(&err);
		return;
	}
	require(policy.limits.timeout.value && policy.limits.memory.value);
	require(policy.limits.pids.value && policy.limits.pids.value <= MOST_PIDS);
	vec_each(mount, &policy.mounts)
		require(mount->path[0] == '/' &&
			text_equal(mount->at, path_clean(arena, "/", mount->at)));
	json_auto_t *frozen = policy_freeze(arena, &policy);
	policy_add_yaml(&shown, json_object_get(frozen, "values"));
	require_printable(slice_of(&shown));
	if (!policy.agent.is_stated || json_array_size(json_object_get(frozen, "withheld")))
		return;
	if (policy_thaw(arena, frozen, &again, &err) < 0)
		broken(__FILE__, __LINE__, err.text);
	json_auto_t *refrozen = policy_freeze(arena, &again);
	static const char *const kept[] = { "values", "unstated", "rules_on_commands" };
	array_each(key, kept)
		require(json_equal(json_object_get(frozen, *key), json_object_get(refrozen, *key)));
	require(!policy.peers.len || json_equal(json_object_get(frozen, "peer_defaults"),
						json_object_get(refrozen, "peer_defaults")));
	require(!frozen_difference(arena, frozen, &policy));
}

static void check_file(struct arena *arena, struct slice input)
{
	scratch_clear();
	scratch_put("work/policy.yaml", input);
	check_source(arena, &(struct policy_source){ .file = "/work/policy.yaml",
						     .is_for_agent = input.len % 4 != 0 });
}

static void check_flags(struct arena *arena, struct slice input)
{
	struct policy_source source = { .is_for_agent = true };
	while (input.len) {
		const char *word = next_text(arena, &input);
		struct override flag = { OVERRIDE_SET, "--set", "", word };
		if (word[0] == 'E')
			flag = (struct override){ OVERRIDE_ENV, "--env", "env", word + 1 };
		else if (word[0] == 'A')
			flag = (struct override){ OVERRIDE_APPEND, "--allow", "network.allow",
						  word + 1 };
		else if (word[0] == 'M')
			flag = (struct override){ OVERRIDE_APPEND, "--mount", "mounts", word + 1 };
		vec_push(arena, &source.overrides, flag);
	}
	scratch_clear();
	check_source(arena, &source);
}

static void check_policy(struct slice input)
{
	check_one_of((struct parser[]){ { 'f', check_file }, { 's', check_flags }, { 0 } }, input);
}

const struct target policy_target = {
	"policy",
	check_policy,
	{ BYTES("fversion: 1\ntrust: reviewed\nworkspace: {mode: staged, at: /w, hide: &a [a/**/b, "
		"'*.pem'], protect: *a, show: [c], unprotect: [d/]}\nhome: h\nenv: {A: b, C: }\n"
		"limits: {timeout: 1h30m, memory: 1.5GiB, cpus: 0.5, pids: 99, tmp: 1G, disk: 2G}\n"
		"mounts:\n- {path: ~/m, at: /m, write: true, until: 2099-01-01, reason: r}\n"),
	  BYTES("fcommands:\n  default: ask\n  rules:\n  - {argv: [refund, a], capability: r, "
		"amount: {arg: 1}, target: {arg: 2}}\n  - {argv: [x], decision: deny}\n"
		"capabilities:\n  r: {decision: allow, max_each: 5.25, max_total: 9, max_count: 2, "
		"targets: [a*]}\napprovals: {timeout: 5m, command: [./ask]}\n"
		"alerts: {command: [/bin/tell, a]}\n"),
	  BYTES("fnetwork:\n  allow: [a.example, '*.b.example:80', '[2001:db8::1]:22', {to: "
		"'192.0.2.0/24:1-9', raw: true}, b\xc3\xbc.example]\n  deny: [192.0.2.9]\n  "
		"hosts: {c.example: 192.0.2.1}\n  max_rate: 5\n  publish: [8080]\n  "
		"parent_proxy: http://u:%41@p.example:3128\n"),
	  BYTES("fmodel: {provider: anthropic, endpoint: 'https://m.example/v', models: [a*]}\n"
		"services:\n  b: {url: 'https://b.example/x', env: K, secret: {from_env: K, "
		"header: H, prefix: p}, rules: [{method: [GET, POST], path: /v/**, capability: r, "
		"amount: {json: /a}}]}\n  c: {url: 'http://localhost:81/a', preset: git, secret: "
		"{from_file: ~/t, basic_user: u}}\ncapabilities: {r: {max_each: 1}}\n"),
	  BYTES("ftask: {name: t, must_touch: [a], never_touch: [/b], preflight: [[c]]}\ntier: "
		"microvm\nruntime: qemu\nimage: {digest: 'sha256:" ZEROS_64
		"', kernel: 'sha256:" ZEROS_64 "', keys: [k], "
		"fail_on: high, max_scan_age: 7d}\nsetup: {steps: [[a]], allow: [a.example]}\n"
		"agent: {kind: command, command: [a], judge: {artifacts: [a], argv: [b]}, scope: "
		"{targets: [a], actions: [b], out_of_scope: [c]}}\n"),
	  BYTES("f{\"env\"\n:\t{\"A\": \"\\ud83d\\ude80\xc2\x85\\\\\"}, \"limits\": {\"cpus\": "
		"1.5E+00}, "
		"\"network\": {\"allow\": \".a.example\"}}"),
	  BYTES("sworkspace.mode=empty" AND "limits.tmp=2GiB" AND "env.A.B=\"c\\n\"" AND "EX=y" AND
		"Aa.example:443" AND "M/a:/b" AND "network.hosts.a.example=192.0.2.1") },
	.weight = 10,
};
