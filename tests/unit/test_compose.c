/* Compose files: their spellings, what is refused, and the policy that they become. */
#include "compose/compose.h"
#include "compose/ignore.h"
#include "compose/spelling.h"
#include "compose/translate.h"
#include "compose/variables.h"
#include "runtime/runtime.h"
#include "unit.h"

#define ONE(keys) "services: {a: {image: i, " keys "}}\n"
#define TWO(first, second) \
	"services: {main: {image: i, " first "}, b: {image: i, command: [c], " second "}}\n"

static struct {
	struct arena arena;
	variable_list files;
	const char *config; /* of every image */
	struct project project;
	struct policy policy;
	struct error err;
} box;

static int clear_box(void **state)
{
	arena_free(&box.arena);
	memset(&box, 0, sizeof box);
	return 0;
}

static void put_file(const char *path, const char *text)
{
	variables_put(&box.arena, &box.files, path, text);
}

static int read_put_file(void *user, const char *path, struct buf *out, struct error *err)
{
	const char *text = variables_get(&box.files, path);
	if (!text) {
		error_format(err, ENOENT, "cannot read %s", path);
		return -1;
	}
	buf_add_text(out, text);
	return 0;
}

static int amend(struct arena *arena, const void *unused, const struct policy *terms,
		 struct node *root, string_list *files, struct error *err)
{
	const struct compose_input input = { "c.yaml", "/task/c.yaml", terms->env,
					     terms->workspace.path, read_put_file };
	const struct translation to = { arena, terms, &box.project, root };
	json_auto_t *config = json_parse(slice_of_text(box.config ? box.config : "{}"));
	project_read(arena, &input, &box.project);
	check_grants(arena, terms, &box.project);
	if (box.project.refusals.len) {
		error_format(err, 0, "%s", finding_line(arena, box.project.refusals.at));
		return -1;
	}
	const struct compose_service *chosen = project_choose(arena, &box.project, NULL, err);
	if (!chosen)
		return -1;
	vec_each(service, &box.project.services) {
		struct process process = process_of(arena, service, config);
		(service == chosen ? translate_sandbox : translate_peer)(&to, service, "d",
									 &process);
	}
	return 0;
}

/* settings are those of --set, between semicolons. */
static int load(const char *text, const char *settings)
{
	struct policy_source source = { .amend = amend };
	for (char *rest = settings ? arena_strdup(&box.arena, settings) : NULL; rest;)
		vec_push(&box.arena, &source.overrides,
			 (struct override){ OVERRIDE_SET, "--set", "", strsep(&rest, ";") });
	put_file("/task/c.yaml", text);
	return policy_load(&box.arena, all_runtimes, &source, &box.policy, &box.err);
}

static const char *joined(const string_list *words)
{
	const char *text = "";
	vec_each(word, words)
		text = arena_printf(&box.arena, "%s<%s>", text, *word);
	return text;
}

static const char *repeated(const char *format, size_t count)
{
	auto_buf struct buf text = { 0 };
	for (size_t i = 0; i < count; i++)
		for (const char *at = format; *at; at++)
			*at == '#' ? buf_printf(&text, "%zu", i) : buf_add_byte(&text, *at);
	return arena_strdup(&box.arena, buf_text(&text));
}

static const char *filled_in(const char *text)
{
	variable_list known = { 0 };
	struct scope scope = { .first = &known, .room = &(size_t){ 1000 } };
	variables_put(&box.arena, &known, "A", "a");
	variables_put(&box.arena, &known, "E", "");
	return interpolate(&box.arena, &scope, text, &box.err);
}

static void variables_are_filled_in_as_compose_does(void **state)
{
	static const char *const rows[][2] = {
		{ "$A ${A}b $Ab $U.", "a ab  ." },  { "$$A $$$A $ $1 $(b) $", "$A $a $ $1 $(b) $" },
		{ "${A:-x}${E:-x}${U:-x}", "axx" }, { "${A-x}${E-y}${U-z}", "az" },
		{ "${A:+x}${E:+y}${U:+z}", "x" },   { "${A+x}${E+y}${U+z}", "xy" },
		{ "${A:?x}${E?y}", "a" },           { "${U:-${V:-${A}}}}", "a}" },
		{ "${A:-${U:?unused}}", "a" },      { "${U:-{\"k\": 1}}", "{\"k\": 1}" },
	};
	static const char *const faulty[] = { "${",   "${}",      "${A",     "${A:-x", "${A:x}",
					      "${1}", "${A/b/c}", "${E:?x}", "${U?x}" };
	array_each(row, rows)
		assert_string_equal(filled_in((*row)[0]), (*row)[1]);
	array_each(text, faulty)
		assert_null(filled_in(*text));
}

static void any_words_survive_quoting_and_doubled_dollars(void **state)
{
	static const char *const pieces[] = { "a", " ", "'",  "\"", "\\", "$",
					      "{", "}", "$A", ";",  "#" };
	uint64_t seed = 18;
	for (int round = 0; round < 2000; round++) {
		auto_buf struct buf line = { 0 };
		string_list words = { 0 }, again = { 0 };
		for (uint32_t left = seeded_random(&seed) % 4; left; left--) {
			auto_buf struct buf word = { 0 };
			add_random_pieces(&seed, &word, pieces, ARRAY_LEN(pieces), 6);
			vec_push(&box.arena, &words, arena_strdup(&box.arena, buf_text(&word)));
		}
		for (const char *at = text_shell_line(&box.arena, words); *at; at++)
			buf_printf(&line, "%s%c", *at == '$' ? "$" : "", *at);
		assert_int_equal(
			compose_split(&box.arena, filled_in(buf_text(&line)), &again, &box.err), 0);
		assert_string_equal(joined(&again), joined(&words));
	}
}

static void sizes_and_times_have_composes_units(void **state)
{
	static const struct {
		int (*parse)(const char *, uint64_t *, struct error *);
		const char *text;
		uint64_t value; /* 0 for a refusal */
	} rows[] = { { compose_size, "0.5gb", 512 * MIB },
		     { compose_size, "4.0G", 4 * GIB },
		     { compose_size, "2 KiB", 2048 },
		     { compose_size, "77", 77 },
		     { compose_size, "1e3" },
		     { compose_size, "9999p" },
		     { compose_size, "g" },
		     { compose_size, "1gx" },
		     { compose_duration, "1m30s", 90000 },
		     { compose_duration, "1.5ms", 2 },
		     { compose_duration, "1ns", 1 },
		     { compose_duration, "5" } };
	array_each(row, rows) {
		uint64_t value = 0;
		assert_int_equal(row->parse(row->text, &value, &box.err), row->value ? 0 : -1);
		assert_int_equal(value, row->value);
	}
}

static void files_of_variables_are_read_in_their_order(void **state)
{
	static const char *const rows[][2] = { { "A", "given" }, { "B", "b #c" },
					       { "C", "$A\\n" }, { "D", "given\n$A" },
					       { "E", "x#y" },   { "F", "wins" },
					       { "G", "dot" },   { "http_proxy", "" } };
	put_file("/task/.env", "A=dot\nG=dot\nUNUSED=1");
	put_file("/task/e", "\xef\xbb\xbf# c\r\nexport B = \"b #c\" # d\r\n\r\nC='$A\\n'\n"
			    "D=\"${A}\\n\\$A\"\nE=x#y # z\r\nF=loses\nPATH\n");
	assert_int_equal(load(ONE("env_file: e, environment: [F=wins, G, HOME]"), "env.A=given"),
			 0);
	assert_int_equal(box.policy.env.len, ARRAY_LEN(rows));
	array_each(row, rows)
		assert_string_equal(variables_get(&box.policy.env, (*row)[0]), (*row)[1]);
	put_file("/task/e", "A='a\nb'\nB c\n");
	assert_int_equal(load(ONE("env_file: e"), NULL), -1);
	assert_contains(box.err.text, "/task/e:3: expected NAME=VALUE");
	put_file("/task/e", "A=a\rB=b\r");
	assert_int_equal(load(ONE("env_file: e"), NULL), -1);
}

static void assert_refused(const char *text, const char *settings, const char *reason)
{
	if (load(text, settings) == 0 || !strstr(box.err.text, reason))
		fail_msg("%.200s: expected '%s', found '%s'", text, reason, box.err.text);
}

static void what_would_grant_or_differ_is_refused_by_name(void **state)
{
	static const char *const rows[][2] = {
		{ ONE("privileged: true"), "c.yaml:1:26: privileged: " },
		{ ONE("cap_add: [CHOWN, cap_sys_admin]"), "cap_add: sys_admin" },
		{ ONE("devices: [/dev/a]"), "devices: " },
		{ ONE("deploy: {resources: {reservations: {devices: [{}]}}}"),
		  "reservations.devices: " },
		{ ONE("network_mode: host"), "network_mode: host" },
		{ ONE("pid: host"), "pid: " },
		{ ONE("ipc: host"), "ipc: " },
		{ ONE("security_opt: [seccomp=unconfined]"), "security_opt: seccomp" },
		{ ONE("volumes: [./d:/d]"), "--mount /task/d:private grants it" },
		{ ONE("volumes: [{type: bind, source: /d, target: /d, read_only: true}]"),
		  "--mount /d grants" },
		{ ONE("volumes: [/granted/below:/d]"), "is a path of the host" },
		{ ONE("volumes: [/granted.sock:/d]"), "no socket" },
		{ ONE("volumes: [~/d:/d]"), "home" },
		{ ONE("volumes: ['${U}:${V}']"), "lacks a path" },
		{ ONE("volumes: [v:/d]"), "declares no volume v" },
		{ ONE("volumes: [v:/d, v:/e]") "volumes: {v: }", "at both /d and /e" },
		{ TWO("volumes: [v:/d]", "volumes: [v:/e]") "volumes: {v: }",
		  "main and b share the volume v" },
		{ ONE("") "volumes: {v: {driver_opts: {device: /}}}", "driver_opts: " },
		{ ONE("") "networks: {n: {external: true}}", "networks.external: " },
		{ ONE("networks: [n]"), "declares no network n" },
		{ ONE("extra_hosts: ['a.example:192.0.2.2']"),
		  "network.hosts.a.example=192.0.2.2" },
		{ ONE("extra_hosts: {b.example: host-gateway}"),
		  "network.hosts.b.example=ADDRESS" },
		{ ONE("env_file: ../e"), "/e is outside" },
		{ ONE("build: {dockerfile: ../D}"), "/D is outside" },
		{ ONE("build: 'https://a.example/r.git'"), "must be a folder" },
		{ ONE("build: {network: host}"), "build.network: " },
		{ "include: [../c.yaml]", "-w DIR" },
		{ ONE("comand: a"), "did you mean 'command'" },
		{ ONE("healthcheck: {frequency: 1}"), "healthcheck.frequency: " },
		{ ONE("command: a && b"), "no shell" },
		{ ONE("user: sandbox"), "something else" },
		{ ONE("environment: [a b=c]"), "not a variable's name" },
		{ ONE("depends_on: [b]"), "there is no service b" },
		{ TWO("depends_on: [b]", "links: [main]"), "waits for itself" },
		{ TWO("depends_on: [b]", "profiles: [p]"), "no profile of the service b" },
		{ "services: {a: {image: i}, b: {image: i}}", "a and b; say with --service" },
		{ "services: {a: {build: }}", "neither an image nor a build" },
		{ "", "has no service" },
		{ "a: 1\n---\nb: 1", "a Compose file is one document" },
	};
	static const char grants[] =
		"mounts=[/granted, /granted.sock];network.hosts.a.example=192.0.2.1";
	put_file("/e", "");
	put_file("/c.yaml", ONE(""));
	array_each(row, rows)
		assert_refused((*row)[0], grants, (*row)[1]);
	assert_int_equal(
		load(ONE("privileged: false, cap_add: [CHOWN], devices: [], x-y: 1, extra_hosts: "
			 "[a.example=192.0.2.1, 'a.example:host-gateway'], init: true"),
		     grants),
		0);
	assert_int_equal(box.project.notices.len, 0);
	assert_int_equal(load("include: [../c.yaml]", "workspace={path: /, mode: empty}"), 0);
	assert_int_equal(load(TWO("pid: host, ports: [1]", "privileged: true, dns: a"), NULL), -1);
	assert_int_equal(box.project.refusals.len, 3);
	assert_int_equal(box.project.notices.len, 1);
}

static void a_project_is_bounded(void **state)
{
	struct arena *arena = &box.arena;
	assert_refused(arena_printf(arena, "services: {%s}", repeated("s#: {image: i},", 33)), NULL,
		       "at most 32 services");
	assert_refused(arena_printf(arena, ONE("command: [%s]"), repeated("a,", 1025)), NULL,
		       "at most 1024 entries");
	assert_refused(arena_printf(arena, ONE("command: '%s'"), repeated("${A:-", 17)), NULL,
		       "more than 16 deep");
	put_file("/task/e", repeated("V#=1\n", 1025));
	assert_refused(ONE("env_file: e"), NULL, "at most 1024 variables");
	put_file("/task/e", "");
	assert_refused(arena_printf(arena, ONE("env_file: [%s]"), repeated("e,", 64)), NULL,
		       "at most 64 files");
	assert_refused(arena_printf(arena, ONE("%s"), repeated("unknown#: 1,", 300)), NULL,
		       "unknown0");
	assert_int_equal(box.project.refusals.len + box.project.unlisted, 300);
	put_file("/task/.env", arena_printf(arena, "A=a\n%s", repeated("A=$A$A\n", 64)));
	assert_refused(ONE(""), NULL, "more than 8MiB");
}

static void the_command_follows_from_the_service_and_its_image(void **state)
{
	static const char *const rows[][3] = {
		{ ONE(""), "<e><c>", "</bin/sh><-c><t>" },
		{ ONE("command: x 'y z', healthcheck: {test: [CMD, u, v]}"), "<e><x><y z>",
		  "<u><v>" },
		{ ONE("command: [], healthcheck: {test: u v}"), "<e>", "</bin/sh><-c><u v>" },
		{ ONE("entrypoint: f, healthcheck: {disable: true}"), "<f>", "" },
		{ ONE("entrypoint: [], command: x, healthcheck: {test: [NONE]}"), "<x>", "" },
		{ ONE("entrypoint: [''], command: x"), "<x>", "</bin/sh><-c><t>" },
		{ ONE("entrypoint: ~, healthcheck: {retries: 2, start_period: 5s}"), "<e><c>",
		  "</bin/sh><-c><t>" },
	};
	box.config = "{\"Entrypoint\":[\"e\"],\"Cmd\":[\"c\"],\"Healthcheck\":{\"Test\":["
		     "\"CMD-SHELL\",\"t\"],\"Interval\":1000000000}}";
	array_each(row, rows) {
		assert_int_equal(load((*row)[0], NULL), 0);
		assert_string_equal(joined(&box.policy.self.argv), (*row)[1]);
		assert_string_equal(joined(&box.policy.self.ready), (*row)[2]);
	}
	assert_int_equal(box.policy.self.ready_timeout.value, 5000 + 2 * (1000 + 30000));
}

static void a_file_lowers_limits_and_never_raises_them(void **state)
{
	const struct limits *own = &box.policy.limits;
	assert_int_equal(load(TWO("mem_limit: 128m, cpus: 8", "pids_limit: 5000"), NULL), 0);
	assert_true(own->memory.value == 128 * MIB && !own->memory.stated &&
		    own->cpus.value == 2000);
	assert_int_equal(box.policy.peers.at->limits.memory.value, 4 * GIB);
	assert_int_equal(box.policy.peers.at->limits.pids.value, 1024);
	assert_int_equal(box.project.notices.len, 2);
	assert_int_equal(load(TWO("mem_limit: 8g, cpus: 2.5", "mem_limit: 8g"),
			      "limits={memory: 1GiB, cpus: 4};peers.b={limits: {memory: 2GiB}}"),
			 0);
	assert_true(own->memory.value == GIB && own->memory.stated && own->cpus.value == 2500);
	assert_int_equal(box.policy.peers.at->limits.memory.value, 2 * GIB);
}

static void grants_go_only_where_both_sides_name_them(void **state)
{
	static const char grants[] = "mounts=[/g:private, /other];network.allow=a.example";
	assert_int_equal(load(TWO("", "volumes: [/g:/at, '/g:/ro:ro']"), grants), 0);
	const struct peer *peer = box.policy.peers.at;
	assert_true(box.policy.mounts.len == 1 && text_equal(box.policy.mounts.at->path, "/other"));
	assert_true(peer->mounts.at[0].is_private && text_equal(peer->mounts.at[0].at, "/at"));
	assert_false(peer->mounts.at[1].is_private);
	assert_true(box.policy.network.allow.len == 1 && !peer->allow.len);
	assert_true(!box.policy.env.len && variables_get(&peer->env, "http_proxy"));
	assert_int_equal(load(ONE("network_mode: none"), grants), 0);
	assert_true(!box.policy.network.allow.len && !box.policy.self.networks.names.len);
	assert_int_equal(load(ONE("networks: [n]") "networks: {n: {internal: true}}", grants), 0);
	assert_int_equal(box.policy.network.allow.len, 0);
	assert_int_equal(
		load(ONE("networks: [n, default]") "networks: {n: {internal: true}}", grants), 0);
	assert_int_equal(box.policy.network.allow.len, 1);
}

static void services_become_peers_in_their_order(void **state)
{
	put_file("/task/db/c.yaml",
		 "services: {db: {image: i, command: $C, container_name: store}}");
	put_file("/task/db/.env", "C=serve");
	assert_int_equal(load("x-a: &a {user: app}\nx-b: &b {user: other, working_dir: "
			      "/w}\ninclude: [db/c.yaml]\n"
			      "services:\n  seed: {image: i, command: s, links: ['db:sql']}\n  "
			      "off: {profiles: [p]}\n"
			      "  work: {<<: [*a, *b], image: i, x-default: true, depends_on: "
			      "{seed: {condition: "
			      "service_completed_successfully}, off: {required: false}}}\n",
			      NULL),
			 0);
	const struct peer *db = &box.policy.peers.at[0], *seed = &box.policy.peers.at[1];
	assert_string_equal(box.policy.self.name, "work");
	assert_true(text_equal(box.policy.user, "app") && text_equal(box.policy.cwd, "/w"));
	assert_true(box.policy.image.writable && box.policy.trust == TRUST_GENERATED);
	assert_string_equal(joined(&box.policy.self.after.names), "<seed>");
	assert_string_equal(joined(&db->argv), "<serve>");
	assert_string_equal(joined(&db->aliases.names), "<store><sql>");
	assert_true(seed->once && !db->once && !db->after.names.len);
}

static void a_context_leaves_out_what_docker_does(void **state)
{
	static const struct {
		const char *rules, *path;
		bool is_ignored;
	} rows[] = { { "*.log", "a.log", true },    { "*.log", "d/a.log", false },
		     { "**/*.log", "a.log", true }, { "**/*.log", "d/e/a.log", true },
		     { "/d/\r\n", "d/e/f", true },  { "d/**", "d", false },
		     { "d\n!d/e", "d/e/f", false }, { "!d/e\nd", "d/e", true },
		     { "#a", "#a", false },         { "*\n!**.c", "d/a.c", false } };
	array_each(row, rows) {
		ignore_list rules = ignore_parse(&box.arena, row->rules);
		assert_int_equal(is_ignored(&rules, row->path), row->is_ignored);
	}
}

UNIT_GROUP(compose)
{
	const struct CMUnitTest compose[] = {
		cmocka_unit_test_teardown(variables_are_filled_in_as_compose_does, clear_box),
		cmocka_unit_test_teardown(any_words_survive_quoting_and_doubled_dollars, clear_box),
		cmocka_unit_test_teardown(sizes_and_times_have_composes_units, clear_box),
		cmocka_unit_test_teardown(files_of_variables_are_read_in_their_order, clear_box),
		cmocka_unit_test_teardown(what_would_grant_or_differ_is_refused_by_name, clear_box),
		cmocka_unit_test_teardown(a_project_is_bounded, clear_box),
		cmocka_unit_test_teardown(the_command_follows_from_the_service_and_its_image,
					  clear_box),
		cmocka_unit_test_teardown(a_file_lowers_limits_and_never_raises_them, clear_box),
		cmocka_unit_test_teardown(grants_go_only_where_both_sides_name_them, clear_box),
		cmocka_unit_test_teardown(services_become_peers_in_their_order, clear_box),
		cmocka_unit_test_teardown(a_context_leaves_out_what_docker_does, clear_box),
	};
	return cmocka_run_group_tests(compose, NULL, NULL);
}
