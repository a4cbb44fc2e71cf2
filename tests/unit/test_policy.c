/* Reading a policy: files as people save them, flags, and clear errors. */
#include <stdio.h>

#include "base/file.h"
#include "base/tree.h"
#include "base/units.h"
#include "policy/keys.h"
#include "runtime/runtime.h"
#include "unit.h"

static struct {
	struct arena arena;
	char top[32];
	int before; /* the current folder */
	struct policy policy;
	struct error err;
} box;

static int open_box(void **state)
{
	memset(&box, 0, sizeof box);
	strcpy(box.top, "/tmp/cordon-unit-XXXXXX");
	box.before = open(".", O_PATH | O_CLOEXEC);
	return mkdtemp(box.top) && chdir(box.top) == 0 && mkdir("work", 0700) == 0 ? chdir("work")
										   : -1;
}

static int close_box(void **state)
{
	auto_close int tmp = open("/tmp", O_PATH | O_CLOEXEC), before = box.before;
	arena_free(&box.arena);
	return fchdir(before) < 0 ? -1 : tree_remove(tmp, strrchr(box.top, '/') + 1, &box.err);
}

static int load_with(const char *text, const char *setting)
{
	struct policy_source source = { .file = "p.yaml" };
	assert_int_equal(replace_file(AT_FDCWD, "p.yaml", text, strlen(text)), 0);
	if (setting)
		vec_push(&box.arena, &source.overrides,
			 (struct override){ OVERRIDE_SET, "--set", "", setting });
	return policy_load(&box.arena, all_runtimes, &source, &box.policy, &box.err);
}

static const char *shown(const char *text, const char *setting)
{
	auto_buf struct buf line = { 0 };
	if (load_with(text, setting) < 0)
		fail_msg("%s: %s", text, box.err.text);
	json_auto_t *values = policy_to_json(&box.policy);
	json_add_line(&line, values);
	return arena_strdup(&box.arena, line.data);
}

static void require_refusal(const char *text, const char *words)
{
	if (load_with(text, NULL) == 0 || !strstr(box.err.text, words))
		fail_msg("%.200s: expected '%s', got '%s'", text, words, box.err.text);
}

static const char *const faulty_policies[][2] = {
	{ "limits:\n  memroy: 1G",
	  "p.yaml:2:3: unknown key 'limits.memroy'; did you mean 'limits.memory'" },
	{ "timeout: 5m", "p.yaml:1:1: unknown key 'timeout'; did you mean 'limits.timeout'" },
	{ "limits.memory: 1G", "indented under 'limits:'" },
	{ "mounts: [{path: /x, writ: true}]",
	  "p.yaml:1:21: unknown key 'writ'; did you mean 'write'" },
	{ "mounts: [{path: /x, write: 'no'}]", "p.yaml:1:28: write: expected true or false" },
	{ "trust: reviewed\ntrust: trusted", "p.yaml:2:1: the key 'trust' is repeated" },
	{ "limits: {memory: 512}", "p.yaml:1:18: limits.memory: '512' has no unit" },
	{ "limits: {pids: 0}", "is zero" },
	{ "limits: {cpus: -1}", "is negative" },
	{ "limits: {timeout: unlimited}", "state a bound" },
	{ "limits: {timeout: }", "expected a single value, found nothing" },
	{ "limits: [a]", "expected a mapping" },
	{ "workspace: {hide: [*.key]}", "in quotes" },
	{ "workspace: {hide: [a.{c,h}]}", "brackets in quotes" },
	{ "workspace:\n  hide: {a,b}.txt", "brackets in quotes" },
	{ "workspace: {hide: [$RECYCLE.BIN]}", "'\\$RECYCLE.BIN' for that very name" },
	{ "workspace: {hide: ['a{1..10}']}", "list each" },
	{ "workspace: {hide: [\u201ca\u201d]}", "curly quotes" },
	{ "limits:\n\ttimeout: 1m", "not tabs" },
	{ "```yaml\nversion: 1\n```", "remove the ``` lines" },
	{ "version:\u00a01\nlimits: {}", "has no-break spaces" },
	{ "workspace: {hide: [a.key\u00a0]}", "ends with a no-break space" },
	{ "- a", "a policy is a mapping" },
	{ "trust: reviewed\n---\ntrust: trusted", "second document" },
	{ "task: {name: caf\xe9}", "saved as UTF-8" },
	{ "version: 2", "at most 1" },
	{ "trust: regulated", "no weaker tier stands in" },
	{ "trust: generated\ntier: container", "needs at least the gvisor tier" },
	{ "tier: confidential", "the confidential tier needs host" },
	{ "tier: microvm", "needs image.digest and image.kernel" },
	{ "limits: {turns: 5}", "no use without model.provider" },
	{ "unsafe_host: true", "unknown key" },
	{ "runtime: unsafe-host", "not supported" },
	{ "task: {never_touch: [./src]}", "the sandbox can reach it" },
	{ "task: {never_touch: [..]}", "within it is granted" },
	{ "capabilities: {destrutive: {decision: deny}}", "did you mean 'destructive'" },
	{ "capabilities: {refund: {decision: deny}}",
	  "p.yaml:1:16: the capability 'refund' is not built in" },
	{ "capabilities: {unknown-host: {decision: allow}}", "network.allow" },
	{ "capabilities: {opaque: {decision: yes}}", "p.yaml:1:35: decision: 'yes' is not one of" },
	{ "capabilities: {opaque: {max_totl: 1}}", "did you mean 'max_total'" },
	{ "capabilities: {opaque: {max_each: -1}}", "cannot be negative" },
	{ "capabilities: {opaque: {max_total: 0}}", "is zero" },
	{ "capabilities: {opaque: deny}", "expected a mapping" },
	{ "commands: {rules: [{argv: [a], capability: prodution}]}", "did you mean 'production'" },
	{ "commands: {rules: [{argv: [a], capability: pay}]}",
	  "p.yaml:1:44: the capability 'pay' is neither" },
	{ "commands: {rules: [{argv: [a]}]}", "needs a decision or a capability" },
	{ "commands: {rules: [{argv: a, decision: deny}]}", "expected a list" },
	{ "commands: {rules: [{argv: [git push], decision: deny}]}", "give each word by itself" },
	{ "commands: {rules: [{argv: [git, '*'], decision: deny}]}", "no wildcards" },
	{ "commands: {rules: [{argv: [a], decision: ask, amount: {arg: 1}}]}",
	  "without a capability" },
	{ "commands: {rules: [{argv: [a], capability: production, amount: 1}]}",
	  "expected {arg: N}" },
	{ "commands: {rules: [{argv: [a], decision: allow, until: 2001-01-01}]}", "ran out" },
	{ "commands: {rules: [{argv: [a], decision: deny, until: 2999-01-01}]}", "takes no until" },
	{ "workspace:\n  hide:\n    a\n    b",
	  "p.yaml:3:5: workspace.hide: 'a b' could be one value or several" },
	{ "workspace: {hide: 'a,b'}", "one value or several" },
	{ "alerts: {command: notify-send hi}", "one value or several" },
	{ "capabilities: {opaque: {targets: a b}}", "one value or several" },
	{ "task: {never_touch: ./src}", "the sandbox can reach it" },
	{ "task: {never_touch: .a.example}\nnetwork: {allow: a.example}", "narrow that" },
	{ "task: {never_touch: a.example}\nnetwork: {allow: .a.example, deny: "
	  "'*.a.example'}",
	  "narrow that" },
	{ "limits: {pids: 1.5e0}", "not a whole number" },
	{ "limits: {cpus: 1e99}", "not a number" },
	{ "{\"env\": {\"A\": \"\\ud83d\\ude80\"},\n \"x\": 1}", "p.yaml:2:2: unknown key" },
	{ "env: {A: \"\\ud83d\"}", "type the character itself" },
};

static void a_faulty_policy_is_refused_with_its_place(void **state)
{
	array_each(row, faulty_policies)
		require_refusal((*row)[0], (*row)[1]);
}

static void a_policy_is_bounded(void **state)
{
	auto_buf struct buf bomb = { 0 };
	char *filler = arena_alloc(&box.arena, MIB + 2);
	require_refusal(memset(filler, '[', 100000), "more than 32 levels");
	require_refusal(memset(filler, '#', MIB + 1), "at most 1 MiB");
	buf_add_text(&bomb, "a: &a [x,x,x,x,x,x,x,x,x]\n");
	for (int name = 'b'; name <= 'j'; name++) {
		buf_printf(&bomb, "%c: &%c [", name, name);
		for (int i = 0; i < 9; i++)
			buf_printf(&bomb, "*%c,", name - 1);
		buf_add_text(&bomb, "]\n");
	}
	require_refusal(bomb.data, "once its aliases are expanded");
}

static void other_spellings_mean_the_same(void **state)
{
	static const char *const same[][2] = {
		{ "\xef\xbb\xbf{\"env\": {\"A\": \"\\uD83D\\ude80\"}}", "env: {A: \U0001F680}" },
		{ "{\"env\": {\"A\": \"\\\\ud83d\\\\ude80\"}}", "env: {A: '\\ud83d\\ude80'}" },
		{ "\t{\"env\"\n\t:{\"A\"\t:\"a\\/b:\"}}", "env: {A: 'a/b:'}" },
		{ "{\"limits\": {\"cpus\": 1.5E+00, \"pids\": 1e2, \"timeout\": 25e-1}}",
		  "limits: {cpus: 1.5, pids: 100, timeout: 2500ms}" },
		{ "limits: {pids: 100.0}", "limits: {pids: 100}" },
		{ "capabilities: {opaque: {max_total: 1.999E1, max_count: 2.0, targets: a}}",
		  "capabilities: {opaque: {max_total: 19.99, max_count: 2, targets: [a]}}" },
		{ "workspace: {hide: a, protect: b/}", "workspace: {hide: [a], protect: [b/]}" },
		{ "mounts: {path: /opt}\nnetwork: {allow: a.example, publish: 8080}",
		  "mounts: [/opt]\nnetwork: {allow: [a.example], publish: [8080]}" },
		{ "task: {must_touch: the src folder}", "task: {must_touch: [the src folder]}" },
		{ "---\nenv: {<<: {A: b}}\nmounts:\n...\n", "env: {A: b}" },
	};
	array_each(pair, same)
		assert_string_equal(shown((*pair)[0], NULL), shown((*pair)[1], NULL));
	assert_string_equal(shown("{}", "workspace.hide=*.log"),
			    shown("workspace: {hide: ['*.log']}", NULL));
}

static void any_json_string_is_read_as_jansson_wrote_it(void **state)
{
	static const char *const pieces[] = { " ",  "\\",       "\"",         "ud83d",  ":",
					      "\t", "\n",       "\x7f",       "\u2028", "\xc2\x85",
					      "#",  "\xc2\x9f", "\U0001F680", "\uffff", "\ufeff" };
	uint64_t seed = 5;
	for (int round = 0; round < 2000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf value = { 0 };
		add_random_pieces(&seed, &value, pieces, ARRAY_LEN(pieces), 8);
		json_auto_t *object = json_pack("{ss}", "key", buf_text(&value));
		auto_free char *text = json_dumps(object, round % 2 ? JSON_ENSURE_ASCII : 0);
		const struct node *root = node_parse(&arena, &(struct origin){ .name = "json" },
						     slice_of_text(text), &box.err);
		assert_non_null(root);
		assert_string_equal(node_get(root, "key")->text, buf_text(&value));
	}
}

static void an_exponent_moves_the_point_exactly(void **state)
{
	uint64_t seed = 3;
	for (int round = 0; round < 2000; round++) {
		auto_arena struct arena arena = { 0 };
		const char *text = arena_printf(&arena, "%u.%03ue%+d", seeded_random(&seed) % 100,
						seeded_random(&seed) % 1000,
						(int)(seeded_random(&seed) % 81) - 40);
		const char *plain = plain_number(&arena, text);
		assert_true(text_only(plain, DIGITS ".") && !text_ends(plain, "."));
		assert_true(strtod(plain, NULL) == strtod(text, NULL));
	}
}

static void every_bad_item_of_a_list_is_named(void **state)
{
	auto_buf struct buf many = { 0 };
	require_refusal("network:\n allow:\n - .com\n - a.example\n - a b\n - .openai.com", ":3:4");
	assert_contains(box.err.text, "p.yaml:5:4: network.allow: 'a b'");
	assert_contains(box.err.text,
			"p.yaml:6:4: network.allow: '.openai.com:443' covers a model");
	buf_add_text(&many, "network:\n allow:\n");
	for (int i = 0; i < 100; i++)
		buf_add_text(&many, " - a b\n");
	require_refusal(many.data, "; line 102:4");
	for (int i = 0; i < 1000; i++)
		buf_add_text(&many, " - a b\n");
	require_refusal(many.data, " more");
}

static void never_touch_knows_a_domain_from_a_dot_file(void **state)
{
	assert_int_equal(load_with("task: {never_touch: .aws}\nworkspace: {mode: empty}\n"
				   "network: {allow: a.on.aws}",
				   NULL),
			 0);
	assert_int_equal(load_with("task: {never_touch: a.example}\nnetwork: {allow: .a.example, "
				   "deny: a.example}",
				   NULL),
			 0);
}

static void a_runtime_is_found_only_by_its_whole_name(void **state)
{
	static const struct runtime_traits one = { .name = "box" }, two = { .name = "box-slow" },
					   family = { .name = "pod", .has_variants = true };
	static const struct runtime_traits *const table[] = { &one, &two, &family, NULL };
	static const char *const unknown[] = { "",    "bo",   "boxes",   "box:a",
					       "pod", "pod:", "pod:a b", "pods:a" };
	auto_arena struct arena arena = { 0 };
	assert_ptr_equal(runtime_traits_named(table, "box"), &one);
	assert_ptr_equal(runtime_traits_named(table, "box-slow"), &two);
	assert_ptr_equal(runtime_traits_named(table, "pod:a"), &family);
	array_each(name, unknown)
		assert_null(runtime_traits_named(table, *name));
	assert_string_equal(runtime_names(&arena, table, "`", "or"),
			    "`box`, `box-slow` or `pod:NAME`");
}

#define SIXTEEN "0123456789ABcdef"
#define MEASUREMENT SIXTEEN SIXTEEN SIXTEEN SIXTEEN SIXTEEN SIXTEEN
#define FLOOR(rest) "attestation: {min_tcb: {bootloader: 4, tee: 0, snp: 24" rest "}}"

static void the_attestation_keys_round_trip(void **state)
{
	const struct attestation_policy *stated = &box.policy.attestation;
	assert_null(strstr(shown("attestation: {roots: [], min_tcb: }", NULL), "attestation"));
	assert_string_equal(attestation_missing_key(stated), "attestation.roots");
	shown("attestation: {roots: a.pem}", NULL);
	assert_string_equal(attestation_missing_key(stated), "attestation.measurements");
	const char *text =
		shown("attestation: {roots: a.pem, measurements: " MEASUREMENT "}", NULL);
	assert_contains(text, "9abcdef\"]");
	assert_string_equal(attestation_missing_key(stated), "attestation.min_tcb");
	text = shown(text, "attestation.min_tcb={bootloader: 0, tee: 0, snp: 0, microcode: 255}");
	assert_null(attestation_missing_key(stated));
	assert_null(strstr(text, "fmc"));
	assert_string_equal(shown(text, NULL), text);
	assert_contains(shown(text, "attestation.min_tcb.fmc=0"), "\"microcode\":255,\"fmc\":0}");

	require_refusal("attestation: {measurements: [" MEASUREMENT "0]}", "96 hex digits");
	require_refusal("attestation: {min_tcb: 3}", "expected a mapping");
	require_refusal(FLOOR(""), "needs `microcode`");
	require_refusal(FLOOR(", microcode: 256"), "min_tcb.microcode: expected a decimal number");
	require_refusal(FLOOR(", microcode: -1"), "from 0 to 255");
	require_refusal(FLOOR(", microcode: 010"), "from 0 to 255");
	require_refusal(FLOOR(", microcode: 1, ucode: 1"), "ucode");
	require_refusal(FLOOR(", microcode: 1, reason: x"), "no reason");
}

UNIT_GROUP(policy)
{
	const struct CMUnitTest policy[] = {
		cmocka_unit_test(a_faulty_policy_is_refused_with_its_place),
		cmocka_unit_test(a_policy_is_bounded),
		cmocka_unit_test(other_spellings_mean_the_same),
		cmocka_unit_test(any_json_string_is_read_as_jansson_wrote_it),
		cmocka_unit_test(an_exponent_moves_the_point_exactly),
		cmocka_unit_test(every_bad_item_of_a_list_is_named),
		cmocka_unit_test(never_touch_knows_a_domain_from_a_dot_file),
		cmocka_unit_test(a_runtime_is_found_only_by_its_whole_name),
		cmocka_unit_test(the_attestation_keys_round_trip),
	};
	return cmocka_run_group_tests(policy, open_box, close_box);
}
