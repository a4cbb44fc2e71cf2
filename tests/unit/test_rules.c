#include <inttypes.h>
#include <sys/wait.h>

#include "../fuzz/targets.h"
#include "admission/ledger.h"
#include "base/tree.h"
#include "rules/evaluate.h"
#include "rules/shell.h"
#include "runtime/runtime.h"
#include "unit.h"

/* A folder that stands for a live sandbox's root, with its workspace at /work. */
static struct {
	struct arena arena;
	char top[32];
	share_list shares;
	struct inside inside;
	struct policy policy;
	struct ledger ledger;
} box;

static void put(const char *path, const char *content)
{
	unlinkat(box.inside.root, path, 0);
	assert_int_equal(create_file(box.inside.root, path, 0755, content, strlen(content)), 0);
}

static void put_link(const char *path, const char *target)
{
	unlinkat(box.inside.root, path, 0);
	assert_int_equal(symlinkat(target, box.inside.root, path), 0);
}

static void set_policy(const char *commands, const char *capabilities)
{
	const char *settings[] = { "workspace={mode: empty, at: /work}",
				   arena_printf(&box.arena, "commands=%s", commands),
				   arena_printf(&box.arena, "capabilities=%s", capabilities) };
	struct policy_source source = { 0 };
	struct error err;
	array_each(setting, settings)
		vec_push(&box.arena, &source.overrides,
			 (struct override){ OVERRIDE_SET, "--set", "", *setting });
	assert_int_equal(policy_load(&box.arena, all_runtimes, &source, &box.policy, &err), 0);
	/* The built-in rules spare one that is empty. */
	box.policy.workspace.path = box.top;
	box.policy.workspace.mode = WORKSPACE_DIRECT;
	box.ledger = (struct ledger){ 0 };
}

static int open_box(void **state)
{
	memset(&box, 0, sizeof box);
	strcpy(box.top, "/tmp/cordon-unit-XXXXXX");
	assert_non_null(mkdtemp(box.top));
	vec_push(&box.arena, &box.shares, (struct share){ .at = "/work", .write = true });
	box.inside = (struct inside){ &box.shares, open(box.top, O_PATH | O_CLOEXEC) };
	assert_int_equal(
		mkdirat(box.inside.root, "work", 0755) | mkdirat(box.inside.root, "bin", 0755), 0);
	put("bin/sh", "\177ELF");
	put("bin/rm", "\177ELF");
	set_policy("{}", "{}");
	return 0;
}

static int close_box(void **state)
{
	struct error err;
	close(box.inside.root);
	arena_free(&box.arena);
	auto_close int tmp = open("/tmp", O_PATH | O_CLOEXEC);
	return tree_remove(tmp, strrchr(box.top, '/') + 1, &err);
}

static struct decision judge_as(bool is_gateway, const char *variable, const char *const *argv)
{
	struct command_line request = { .cwd = "/work", .is_gateway = is_gateway };
	for (; *argv; argv++)
		vec_push(&box.arena, &request.argv, *argv);
	if (variable)
		vec_push(&box.arena, &request.added_env, variable);
	return evaluate_command(&box.arena, &box.policy, &box.inside, &request);
}
#define ARGV(...) ((const char *[]){ __VA_ARGS__, NULL })
#define JUDGE(...) judge_as(true, NULL, ARGV(__VA_ARGS__))

static struct decision reserve(struct decision decision)
{
	ledger_reserve(&box.arena, &box.ledger, &box.policy, &box.arena, &decision);
	return decision;
}
#define SPEND(...) reserve(JUDGE(__VA_ARGS__)).verdict
#define REFUND "{rules: [{argv: [refund], capability: refund, amount: {arg: 1}}]}"

static void only_plain_amounts_are_read(void **state)
{
	static const char *const refused[] = { "",
					       "-1",
					       "-0",
					       "+1",
					       "NaN",
					       "inf",
					       "1e9",
					       "0x10",
					       "010",
					       " 1",
					       "1 ",
					       "1,5",
					       "1_0",
					       ".5",
					       "5.",
					       "1.2.3",
					       "\xd9\xa1",
					       "0.0000000001",
					       "1000000000000000000" };
	struct decimal value;
	struct error err;
	array_each(text, refused)
		assert_int_equal(decimal_parse(*text, &value, &err), -1);
	assert_int_equal(decimal_parse("999999999999999999.999999999", &value, &err), 0);
	struct decimal most = { ~(unsigned __int128)0 };
	assert_int_equal(decimal_compare(decimal_add(most, value), most), 0);
	assert_string_equal(decimal_format(most).text, "340282366920938463463374607431.768211455");
	assert_string_equal(decimal_format(decimal_subtract(value, most)).text, "0");
}

static void sums_of_cents_are_exact(void **state)
{
	uint64_t seed = 1, cents = 0;
	struct decimal sum = { 0 }, value;
	struct error err;
	char text[48];
	for (int round = 0; round < 20000; round++) {
		uint32_t step = seeded_random(&seed) >> seeded_random(&seed) % 31;
		snprintf(text, sizeof text, "%u.%02u", step / 100, step % 100);
		assert_int_equal(decimal_parse(text, &value, &err), 0);
		decimal_target.check(slice_of_text(text));
		sum = decimal_add(sum, value);
		cents += step;
		snprintf(text, sizeof text, "%" PRIu64 ".%02" PRIu64, cents / 100, cents % 100);
		assert_int_equal(decimal_parse(text, &value, &err), 0);
		assert_int_equal(decimal_compare(sum, value), 0);
	}
}

static void the_sixth_refund_is_denied(void **state)
{
	set_policy(REFUND, "{refund: {decision: allow, max_each: 50, max_total: 100}}");
	assert_int_equal(SPEND("refund", "50.000000001"), VERDICT_DENY);
	for (int i = 0; i < 4; i++)
		assert_int_equal(SPEND("refund", "20"), VERDICT_ALLOW);
	struct decision fifth = reserve(JUDGE("refund", "20"));
	assert_int_equal(fifth.verdict, VERDICT_ALLOW);
	assert_contains(reserve(JUDGE("refund", "0.01")).why, "max_total");
	ledger_release(&box.ledger, &fifth);
	assert_int_equal(SPEND("refund", "20"), VERDICT_ALLOW);
	assert_int_equal(SPEND("refund", "20"), VERDICT_DENY);
}

static void a_request_is_charged_whole_or_not_at_all(void **state)
{
	set_policy(REFUND, "{refund: {decision: allow, max_total: 0.3, max_count: 3}}");
	assert_int_equal(SPEND("sh", "-c", "refund 0.2; refund 0.2"), VERDICT_DENY);
	assert_int_equal(SPEND("sh", "-c", "refund 0; refund 0; refund 0; refund 0"), VERDICT_DENY);
	assert_int_equal(SPEND("sh", "-c", "refund $A"), VERDICT_DENY);
	assert_int_equal(SPEND("sh", "-c", "while :; do refund 0.1; done"), VERDICT_DENY);
	assert_int_equal(SPEND("sh", "-c", "refund 0.1; refund 0.2"), VERDICT_ALLOW);
	assert_int_equal(SPEND("refund", "0"), VERDICT_ALLOW);
	assert_contains(reserve(JUDGE("refund", "0")).why, "max_count");
}

static void a_rule_that_ran_out_frees_nothing(void **state)
{
	set_policy(REFUND, "{refund: {decision: allow}}");
	assert_int_equal(JUDGE("refund", "1").verdict, VERDICT_ALLOW);
	box.policy.commands.rules.at[0].grant.until = 1;
	assert_int_equal(JUDGE("refund", "1").verdict, VERDICT_DENY);
	set_policy("{rules: [{argv: [/bin/rm], decision: allow}]}", "{}");
	assert_int_equal(JUDGE("rm", "-r", "x").verdict, VERDICT_ALLOW);
	box.policy.commands.rules.at[0].grant.until = 1;
	assert_int_equal(JUDGE("rm", "-r", "x").verdict, VERDICT_ASK);
}

static void loader_variables_are_opaque(void **state)
{
	set_policy("{default: deny, rules: [{argv: [/bin/rm], decision: allow}]}", "{}");
	assert_int_equal(judge_as(true, "CI=1", ARGV("rm", "x")).verdict, VERDICT_ALLOW);
	assert_int_equal(judge_as(true, "LD_PRELOAD=x.so", ARGV("rm", "x")).verdict, VERDICT_DENY);
	assert_int_equal(judge_as(true, "PATH=/bin:.", ARGV("rm", "x")).verdict, VERDICT_DENY);
}

static void run_obeys_only_the_operators_rules(void **state)
{
	assert_false(policy_rules_on_run(&box.policy));
	set_policy("{rules: [{argv: [deploy], decision: deny}]}", "{}");
	assert_true(policy_rules_on_run(&box.policy));
	assert_int_equal(JUDGE("sh", "-c", "rm -r $(x)").verdict, VERDICT_ASK);
	assert_int_equal(judge_as(false, NULL, ARGV("sh", "-c", "rm -r $(x)")).verdict,
			 VERDICT_ALLOW);
	assert_int_equal(judge_as(false, NULL, ARGV("sh", "-c", "deploy")).verdict, VERDICT_DENY);
}

static void links_stay_inside_the_root(void **state)
{
	put_link("work/up", "../../../../bin");
	put_link("work/host", box.top);
	put_link("work/loop", "loop");
	assert_string_equal(inside_resolve(&box.arena, &box.inside, "/work", "up/../x/y"), "/x/y");
	assert_string_equal(inside_resolve(&box.arena, &box.inside, "/work", "/proc/self/cwd/up"),
			    "/bin");
	assert_null(inside_resolve(&box.arena, &box.inside, "/work", "loop"));
	assert_int_equal(errno, ELOOP);
	assert_string_equal(JUDGE("up/rm").program, "/work/up/rm");
	assert_string_equal(JUDGE("rm").program, "/bin/rm");
	assert_null(JUDGE("host/bin/rm").program);
	assert_null(JUDGE("/proc/self/exe").program);
}

static void reads_of_secrets_ask(void **state)
{
	static const char *const secrets[] = { "/work/.env", "/home/me/.ssh", "/work/a/.aws/config",
					       "/etc/shadow" };
	static const char *const plain[] = { "/",
					     "/work",
					     "/work/.env.example",
					     "/work/.env/bin/python",
					     "/home/sandbox/.ssh",
					     "/etc/ssl/cert.pem" };
	array_each(path, secrets)
		assert_int_equal(evaluate_read(&box.arena, &box.policy, &box.inside, *path).verdict,
				 VERDICT_ASK);
	array_each(path, plain)
		assert_int_equal(evaluate_read(&box.arena, &box.policy, &box.inside, *path).verdict,
				 VERDICT_ALLOW);
}

static const char *fingerprint(const struct decision *decision)
{
	return decision_fingerprint(&box.arena, &box.inside, decision);
}

static void a_fingerprint_follows_the_script(void **state)
{
	set_policy("{default: ask}", "{}");
	struct decision decision = JUDGE("sh", "job.sh");
	const char *missing = fingerprint(&decision);
	put("work/job.sh", "one");
	const char *first = fingerprint(&decision);
	assert_string_not_equal(first, missing);
	put("work/other", "two");
	assert_string_equal(fingerprint(&decision), first);
	put("work/job.sh", "two");
	assert_string_not_equal(fingerprint(&decision), first);
	put_link("work/job.sh", "other");
	assert_string_not_equal(fingerprint(&decision), first);

	assert_int_equal(mkfifoat(box.inside.root, "work/pipe", 0755), 0);
	put_link("work/job.sh", "pipe");
	assert_string_not_equal(fingerprint(&decision), fingerprint(&decision));
	assert_int_equal(JUDGE("sh", "job.sh").verdict, VERDICT_DENY);
	assert_int_equal(JUDGE("./pipe").verdict, VERDICT_DENY);
	auto_close int big = openat(box.inside.root, "work/other", O_WRONLY);
	assert_int_equal(JUDGE("./other").verdict, VERDICT_ASK);
	assert_int_equal(ftruncate(big, GIB), 0);
	assert_int_equal(JUDGE("./other").verdict, VERDICT_DENY);
}

static void the_splitters_properties_hold(void **state)
{
	static const char *const pieces[] = { "a",    "x=",  " ",    " ",         "\n",  "'",
					      "\"",   "\\",  "$",    "`",         "(",   ")",
					      "{",    "}",   "<",    ">",         "<<a", "&",
					      "|",    ";",   "#",    "*",         "~",   "2",
					      "for ", "do ", "done", "function ", "\t" };
	uint64_t seed = 2;
	for (int round = 0; round < 50000; round++) {
		auto_buf struct buf text = { 0 };
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 24);
		shell_target.check(slice_of(&text));
	}
}

static void any_words_get_a_decision(void **state)
{
	static const char *const words[] = {
		"env",   "xargs",  "sh",        "-c",      "git",     "push",    "-C",      "find",
		"-exec", ";",      "{}",        "python3", "-m",      "timeout", "-",       "--",
		"",      "rm",     "-rf",       "curl",    "-d",      "-o",      "ssh",     "scp",
		"a:b",   "refund", "1",         "A=$B",    "cd ..&&", "-I",      "-S",      "-u",
		"npm",   "exec",   "aws",       "psql",    "mail",    "awk",     "-f",      "cp",
		".env",  "eval",   "alias.1=!", "bisect",  "run",     "make",    "busybox", "flock",
		"-i",    "--=",    "/"
	};
	uint64_t seed = 4;
	set_policy(REFUND, "{refund: {max_total: 5, targets: [a]}}");
	for (int round = 0; round < 20000; round++) {
		auto_arena struct arena arena = { 0 };
		struct command_line request = { .cwd = "/work", .is_gateway = true };
		for (uint32_t left = seeded_random(&seed) % 7; left > 0; left--)
			vec_push(&arena, &request.argv,
				 words[seeded_random(&seed) % ARRAY_LEN(words)]);
		struct decision decision =
			evaluate_command(&arena, &box.policy, &box.inside, &request);
		assert_non_null(decision.why);
		vec_each(required, &decision.required)
			assert_true(required->target && required->why &&
				    required->verdict <= decision.verdict);
	}
}

/* What /bin/sh passes to p, a function that prints it. No program can be found. */
static void run_in_real_shell(const char *line, struct buf *out)
{
	auto_buf struct buf script = { 0 };
	buf_printf(&script, "exec 2>&-; p() { printf '%%s\\1' p \"$@\"; printf '\\2'; }\n%s", line);
	int ends[2];
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	pid_t pid = fork();
	if (pid == 0) {
		dup2(ends[1], STDOUT_FILENO);
		execle("/bin/sh", "sh", "-c", script.data, NULL, ARGV("PATH=/nonexistent"));
		_exit(1);
	}
	close(ends[1]);
	assert_int_equal(read_all(ends[0], MIB, out), 0);
	close(ends[0]);
	waitpid(pid, NULL, 0);
}

static void the_splitter_sees_all_that_a_real_shell_runs(void **state)
{
	static const char *const pieces[] = { "p ",    "p ",    ";p ",         "\np ", "a",
					      " ",     " ",     "'",           "\"",   "\\",
					      "\\\n",  "''",    "#",           " && ", " || ",
					      "x=1 ",  "(p a)", "{ p; }",      "! ",   "<<a",
					      "<<'a'", "\na\n", "if p; then ", "; fi", "$ " };
	uint64_t seed = 3;
	size_t compared = 0;
	for (int round = 0; round < 1500; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		auto_buf struct buf ran = { 0 };
		buf_add_text(&text, "p ");
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 10);
		struct shell_line line;
		struct error err;
		assert_int_equal(shell_split(&arena, text.data, "/", &line, &err), 0);
		string_list seen = { 0 };
		bool is_plain = !line.unseen;
		vec_each(command, &line.commands) {
			const char *joined = "";
			vec_each(word, &command->words)
				joined = arena_printf(&arena, "%s%s\1", joined, word->text);
			vec_push(&arena, &seen, joined);
			is_plain &= !words_have_unknown(&command->words);
		}
		if (is_plain)
			run_in_real_shell(text.data, &ran);
		for (char *rest = ran.data; rest && *rest; compared++)
			if (!list_has(&seen, strsep(&rest, "\2")))
				assert_string_equal(text.data,
						    "a line whose commands were all seen");
	}
	assert_true(compared > 500);
}

#define IN_BOX(test) cmocka_unit_test_setup_teardown(test, open_box, close_box)

UNIT_GROUP(rules)
{
	const struct CMUnitTest rules[] = {
		cmocka_unit_test(only_plain_amounts_are_read),
		cmocka_unit_test(sums_of_cents_are_exact),
		IN_BOX(the_sixth_refund_is_denied),
		IN_BOX(a_request_is_charged_whole_or_not_at_all),
		IN_BOX(a_rule_that_ran_out_frees_nothing),
		IN_BOX(loader_variables_are_opaque),
		IN_BOX(run_obeys_only_the_operators_rules),
		IN_BOX(links_stay_inside_the_root),
		IN_BOX(reads_of_secrets_ask),
		IN_BOX(a_fingerprint_follows_the_script),
		IN_BOX(any_words_get_a_decision),
		cmocka_unit_test(the_splitters_properties_hold),
		cmocka_unit_test(the_splitter_sees_all_that_a_real_shell_runs),
	};
	return cmocka_run_group_tests(rules, NULL, NULL);
}
