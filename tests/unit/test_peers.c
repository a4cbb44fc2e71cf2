/* Who reaches and waits for whom, in a policy and at the hub. */
#include <sys/mman.h>

#include "net/hub.h"
#include "runtime/runtime.h"
#include "unit.h"

#define PEER(keys) "{image: x, " keys "}"

static struct {
	struct arena arena;
	struct policy policy;
	struct error err;
} box;

static int clear(void **state)
{
	arena_free(&box.arena);
	return 0;
}

static int load(const char *peers, const char *setting)
{
	struct policy_source source = { 0 };
	const char *settings[] = { "workspace.mode=empty",
				   arena_printf(&box.arena, "peers={%s}", peers), setting };
	array_each(text, settings)
		if (*text)
			vec_push(&box.arena, &source.overrides,
				 (struct override){ OVERRIDE_SET, "--set", "", *text });
	return policy_load(&box.arena, all_runtimes, &source, &box.policy, &box.err);
}

static void a_wrong_policy_is_refused(void **state)
{
	static const char *const cases[][3] = {
		{ "a: {}", NULL, "needs an image" },
		{ "a: " PEER("redy: x"), NULL, "did you mean 'ready'" },
		{ "a: " PEER("limits: {memory: 1KiB}"), NULL, "peers.a.limits.memory" },
		{ "a: " PEER("limits: {timeout: 1s}"), NULL, "unknown key" },
		{ "a: " PEER("env: {HOME: null}"), NULL, "needs a value" },
		{ "a: " PEER("once: true, ready: x"), NULL, "takes no `ready`" },
		{ "localhost: " PEER(""), NULL, "cannot be a host's name" },
		{ "a: " PEER("aliases: [192.0.2.1]"), NULL, "cannot be a host's name" },
		{ "a: " PEER("") ", b: " PEER("aliases: A"), NULL, "has the name a too" },
		{ "a: " PEER("networks: []"), "self.name=a", "self.name is a too" },
		{ "a: " PEER(""), "self.aliases=b", "needs self.name" },
		{ "a: " PEER("after: b"), NULL, "neither a peer nor self.name" },
		{ "a: " PEER("after: b") ", b: " PEER(""), NULL, "wait for itself" },
		{ "a: " PEER("after: s"), "self={name: s, after: a}", "wait for itself" },
		{ "a: " PEER("aliases: api.anthropic.com"), "model.provider=anthropic",
		  "the model" },
		{ "a: " PEER("allow: a.example"), "task.never_touch=a.example",
		  "never_touch names" },
		{ "a: " PEER("allow: a.example"), "agent.scope.out_of_scope=a.example",
		  "out_of_scope names" },
		{ "a: " PEER("mounts: '/srv:/mnt'"), "task.never_touch=/srv/x",
		  "never_touch names" },
		{ "a: " PEER("mounts: '/srv:/mnt'"),
		  "services={s: {url: 'https://s.example', secret: {from_file: /srv/key}, rules: "
		  "[]}}",
		  "has the credential" },
	};
	array_each(one, cases)
		if (load((*one)[0], (*one)[1]) == 0 || !strstr(box.err.text, (*one)[2]))
			fail_msg("%s: expected '%s', got '%s'", (*one)[0], (*one)[2], box.err.text);
}

static void there_are_at_most_32(void **state)
{
	auto_buf struct buf peers = { 0 };
	for (int count = 1; count <= MOST_MEMBERS; count++) {
		buf_printf(&peers, "p%d: " PEER("") ",", count);
		assert_int_equal(load(peers.data, NULL), count <= 32 ? 0 : -1);
	}
}

static void the_order_has_defaults(void **state)
{
	assert_int_equal(
		load("a: " PEER("") ", b: " PEER("") ", c: " PEER("after: s") ", d: " PEER(""),
		     "self.name=s"),
		0);
	const uint64_t expected[] = { 2 | 4, 0, 2, 1, 8 };
	for (size_t i = 0; i < ARRAY_LEN(expected); i++)
		assert_int_equal(member_waits_for(&box.policy, i), expected[i]);
}

static void what_is_shown_reads_back_the_same(void **state)
{
	auto_buf struct buf text = { 0 };
	assert_int_equal(
		load("a: " PEER(
			     "argv: [x, 1], ready: y, ready_timeout: 3s, user: sandbox, cwd: /x, "
			     "env: {A: b}, limits: {cpus: 0.5}, allow: a.example, writable: false, "
			     "mounts: /srv, aliases: c, hostname: d, networks: []") ", b: " PEER("o"
												 "n"
												 "c"
												 "e"
												 ":"
												 " "
												 "t"
												 "r"
												 "u"
												 "e"),
		     NULL),
		0);
	json_auto_t *first = policy_to_json(&box.policy);
	json_add_line(&text, json_object_get(first, "peers"));
	assert_int_equal(load("", arena_printf(&box.arena, "peers=%s", text.data)), 0);
	json_auto_t *second = policy_to_json(&box.policy);
	assert_true(json_equal(first, second));
	assert_null(box.policy.peers.at[0].user);
	assert_null(json_object_get(first, "self"));
}

/* Whether a connection that the supervisor of one member hands in comes out at the other's. */
static bool hub_passes(size_t from, size_t to)
{
	struct redactor redactor = { 0 };
	struct context context = { &box.arena,
				   &box.policy,
				   &redactor,
				   .phase = PHASE_RUNNING,
				   .audit = { memfd_create("log", MFD_CLOEXEC), "run", &redactor },
				   .result = EMPTY_RESULT };
	struct hub hub;
	struct channel ends[MOST_MEMBERS];
	hub_open(&hub, &context);
	vec_each(spoke, &hub.spokes) {
		ends[spoke->member] = (struct channel){ .fd = hub_add_link(&hub, spoke->member) };
		spoke->is_up = true;
	}
	channel_post_message(&ends[from], HUB_CONNECT, 0, (struct message){ { 80, to } },
			     memfd_create("connection", MFD_CLOEXEC));
	assert_int_equal(channel_flush(&ends[from], &box.err), 0);
	reader_serve(&hub.spokes.at[from].reader);
	bool has_passed = vec_any(spoke, &hub.spokes, spoke->channel.waiting_fds);
	vec_each(spoke, &hub.spokes)
		channel_close(&ends[spoke->member]);
	hub_close(&hub);
	audit_close(&context.audit);
	return has_passed;
}

static void the_hub_takes_no_supervisors_word(void **state)
{
	assert_int_equal(load("web: " PEER("networks: [default, back]") ", db: " PEER(
				      "networks: back") ", alone: " PEER("networks: []"),
			      NULL),
			 0);
	for (size_t from = 0; from < 4; from++)
		for (size_t to = 0; to < 70; to++)
			assert_int_equal(hub_passes(from, to), (from == 0 && to == 1) ||
								       (from == 1 && to == 2) ||
								       (from == 2 && to == 1));
}

UNIT_GROUP(peers)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_wrong_policy_is_refused, clear),
		cmocka_unit_test_teardown(there_are_at_most_32, clear),
		cmocka_unit_test_teardown(the_order_has_defaults, clear),
		cmocka_unit_test_teardown(what_is_shown_reads_back_the_same, clear),
		cmocka_unit_test_teardown(the_hub_takes_no_supervisors_word, clear),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
