/* The small readers: quantities, dates, patterns, paths, flags, and what the host reports. */
#include <fnmatch.h>

#include "base/base64.h"
#include "base/pattern.h"
#include "base/units.h"
#include "cli/cli.h"
#include "confine/cgroup.h"
#include "confine/reguard.h"
#include "runtime/engine/engine.h"
#include "sandbox/watchdog.h"
#include "scratch.h"

/* Each is in its range, and reads the same once it has been written out. */
static void check_quantity(struct arena *arena, struct slice input)
{
	const char *text = next_text(arena, &input);
	uint64_t value, again;
	int64_t moment, later;
	struct error err;
	if (parse_size(text, &value, &err) == 0)
		require(value && parse_size(format_size(value).text, &again, &err) == 0 &&
			again == value);
	if (parse_duration(text, &value, &err) == 0)
		require(value && parse_duration(format_duration(value).text, &again, &err) == 0 &&
			again == value);
	if (parse_count(text, &value, &err) == 0)
		require(value && value == strtoull(text, NULL, 10));
	if (parse_thousandths(text, &value, &err) == 0)
		require(value && value <= 1000000000);
	if (parse_moment(text, &moment, &err) == 0)
		require(moment > 0 && parse_moment(format_moment(moment).text, &later, &err) == 0 &&
			later == moment);
}

static void check_pattern(struct arena *arena, struct slice input)
{
	const char *text = next_text(arena, &input);
	const char *path = path_clean(arena, "/", next_text(arena, &input)) + 1;
	struct subject subject = subject_of(path, true);
	struct pattern pattern;
	struct error err;
	if (pattern_compile(arena, text, &pattern, &err) < 0 || !*path)
		return;
	/* The quick rejection never changes the answer. */
	struct pattern slow = pattern;
	slow.first = slow.last = 0;
	bool matches = pattern_matches(&pattern, &subject);
	require(matches == pattern_matches(&slow, &subject));
	if (pattern.by_name)
		require(matches == (!fnmatch(pattern.parts.at[0], subject.name, FNM_CASEFOLD) ||
				    !strcasecmp(pattern.parts.at[0], subject.name)));
	patterns_lead_through(&(pattern_list){ &pattern, 1 }, path);
}

static void check_text(struct arena *arena, struct slice input)
{
	auto_buf struct buf decoded = { 0 }, escaped = { 0 }, line = { 0 };
	struct slice rest = input;
	struct ip_range range;
	const char *text = next_text(arena, &rest), *clean = path_clean(arena, "/a", text);
	require(clean[0] == '/' && text_equal(clean, path_clean(arena, "/b", clean)));
	require(!strstr(arena_printf(arena, "%s/", clean), "/../") && !strstr(clean, "//"));
	if (ip_range_parse(text, &range))
		require(range.bits <= 128 && ip_in_range(&range.start, &range));
	if (input.len)
		require(base64_read(base64_of(arena, input, false), &decoded) &&
			same_bytes(slice_of(&decoded), input));
	base64_read(text, &decoded);
	text_add_escaped(&escaped, (const char *)input.ptr, input.len);
	require_printable(slice_of(&escaped));
	require(!strchr(buf_text(&escaped), '\n'));
	json_auto_t *object = json_object();
	json_put_bytes(object, "path", text, strlen(text));
	json_add_line(&line, object);
	json_auto_t *read = json_parse(slice_of(&line));
	require(text_equal(json_get_path(arena, read, "path"), text));
}

static void check_mounts(struct arena *arena, struct slice input)
{
	struct slice mounts = next_part(&input);
	struct share share = { .source = "/w x", .at = "/w x" };
	string_list stale = { 0 };
	struct error err;
	struct reguard reguard = { &(struct jailed){ .pid = 1 }, &(struct view){ .shares.len = 0 },
				   .root = scratch_clear() };
	scratch_put("proc/1/mountinfo", mounts);
	scratch_put("proc/self/mountinfo", mounts);
	scratch_put("proc/self/cgroup", next_part(&input));
	scratch_put("c/a/memory.max", next_part(&input));
	scratch_put("w x/f", input);
	if (!scratch_enter())
		return;
	require(cgroups_memory_ceiling() > 0);
	require(find_stale_guards(arena, &reguard, &(share_list){ &share, 1 }, &stale, &err) == 0);
	vec_each(path, &stale)
		require(path_within(share.at, *path));
}

/* The first word names the command, which takes only its own options. */
static void check_flags(struct arena *arena, struct slice input)
{
	const char *name = next_text(arena, &input);
	string_list words = { 0 };
	do
		vec_push(arena, &words, next_text(arena, &input));
	while (input.len);
	for (const struct command *command = commands; command < commands + command_count;
	     command++) {
		struct invocation call = { arena };
		struct error err;
		if (!text_equal(command->name, name) ||
		    parse_arguments(command, (char **)words.at, &call, &err) < 0)
			continue;
		for (size_t id = 0; id < OPTION_COUNT; id++)
			require(!call.values[id] || (command->options | WITH(HELP)) >> id & 1);
		require(call.values[OPTION_HELP] || (call.words.len >= command->least_words &&
						     call.words.len <= command->most_words));
	}
}

static void check_memory(struct arena *arena, struct slice input)
{
	int root = scratch_clear();
	scratch_put("proc/1/status", next_part(&input));
	scratch_put("proc/1/smaps_rollup", next_part(&input));
	scratch_put("proc/1/smaps", input);
	require(watchdog_over_limit(root, 0) || !watchdog_over_limit(root, MIB));
}

static void check_container(struct arena *arena, struct slice input)
{
	struct container container = { arena, .runtime = "r", .image = ZEROS_64, .user = "" };
	json_auto_t *found = json_parse(input);
	const json_t *host = json_object_get(found, "HostConfig");
	struct error err;
	if (container_check(&container, found, &err) == 0)
		require(json_is_false(json_object_get(host, "Privileged")) &&
			!json_array_size(json_object_get(found, "Mounts")));
}

static void check_values(struct slice input)
{
	check_one_of((struct parser[]){ { 'q', check_quantity },
					{ 'p', check_pattern },
					{ 't', check_text },
					{ 'm', check_mounts },
					{ 'f', check_flags },
					{ 'w', check_memory },
					{ 'e', check_container },
					{ 0 } },
		     input);
}

const struct target values_target = {
	"values",
	check_values,
	{ BYTES("frun" AND "-pa" AND "--set=a=b" AND "--timeout" AND "1" AND "--" AND "-x"),
	  BYTES("fexplain" AND "exec" AND "rm" AND "--json" AND "-r"),
	  BYTES("w\nRssAnon: 9 kB\n" AND "\nPss_Anon: 1\nPss_Shmem: 8\n" AND
		"a-b rw-s 0 00:00 1 /f\nPss: 4\nAnonymous: 1\n"),
	  BYTES("e{\"Image\":\"" ZEROS_64 "\",\"Mounts\":[],\"HostConfig\":{\"Runtime\":\"r\","
		"\"NetworkMode\":\"none\",\"ReadonlyRootfs\":true,\"Privileged\":false,\"CapDrop\":"
		"[\"ALL\"],\"SecurityOpt\":[\"no-new-privileges\"],\"LogConfig\":{\"Type\":"
		"\"none\"}}}"),
	  BYTES("q1.5 GiB"), BYTES("q1h30m 2.5s"), BYTES("q2027-03-01T18:00:07.5+01:00"),
	  BYTES("q9999-12-30"), BYTES("p/a/**/[b-d]?*.pem/" AND "A/x/y/cz.PEM"),
	  BYTES("p*.k\\ey" AND "a/b.key"), BYTES("t../a//./b\xff\x1b\xe2\x80\x8b"),
	  BYTES("t2001:db8::/32"),
	  BYTES("m1 2 0:3 / /c rw - cgroup2 none rw\n4 1 0:5 /r /d rw - cgroup x rw,cpu,memory\n"
		"6 1 0:7 / /w\\040x/f ro - tmpfs t rw\n" AND "3:pids:/r/a\n0::/a/b\n" AND
		"4096\n") },
	.weight = 3,
};
