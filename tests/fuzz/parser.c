/* The readers of cordon-parser's answers, and a stand-in for the program in all other targets. */
#include "programs/parser/parser.h"
#include "agent/events.h"
#include "rules/shell.h"
#include "scratch.h"
#include "workspace/git/filters.h"
#include "workspace/git/index.h"

static const struct slice *forged_answer;

int __wrap_parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
		      struct slice *answer, struct error *err);
int __wrap_parser_send(enum parser_frame type, struct slice question, struct error *err);

/* On the heap by itself, so that a read past its end is caught. */
static struct slice exact_copy(struct arena *arena, struct slice bytes)
{
	uint8_t *copy = arena_alloc(arena, bytes.len);
	if (bytes.len)
		memcpy(copy, bytes.ptr, bytes.len);
	return (struct slice){ copy, bytes.len };
}

/* Runs the real parsers in this process, where the fuzzer can see them. */
int __wrap_parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
		      struct slice *answer, struct error *err)
{
	auto_arena struct arena passing = { 0 };
	auto_buf struct buf out = { 0 };
	require(forged_answer || answer_question(type, exact_copy(&passing, question), &out));
	*answer = exact_copy(arena, forged_answer ? *forged_answer : slice_of(&out));
	return 0;
}

/* No loop runs here, so the caller asks again when it needs the answer. */
int __wrap_parser_send(enum parser_frame type, struct slice question, struct error *err)
{
	return 0;
}

static void check_shell(struct arena *arena, struct slice input)
{
	static const char text[] = "a line with room for this many words";
	struct shell_line line;
	struct error err = { 0 };
	size_t count = 0;
	if (shell_split(arena, text, "/h", &line, &err) < 0) {
		require_reason(&err);
		return;
	}
	if (line.unseen)
		require_printable(slice_of_text(line.unseen));
	vec_each(command, &line.commands) {
		const word_list lists[] = { command->assignments, command->words, command->inputs };
		array_each(list, lists)
			vec_each(word, list)
				require(strlen(word->text) < input.len && ++count < sizeof text);
	}
}

static void check_config(struct arena *arena, struct slice input)
{
	auto_buf struct buf filters = { 0 };
	git_settings settings = { 0 };
	git_config_parse(arena, slice_of_text("some text"), &settings, &(struct error){ 0 });
	vec_each(setting, &settings) {
		require(text_only(setting->key, LOWER_CASE DIGITS "-.*") && setting->value);
		require(!setting->subsection == !strchr(setting->key, '*'));
	}
	git_filters_add(&filters, &settings, &(string_list){ 0 });
}

/* Wherever an entry is said to be, the index keeps its length and git's lock is released. */
static void check_index(struct arena *arena, struct slice input)
{
	static const uint8_t bytes[128];
	auto_buf struct buf written = { 0 };
	struct slice own = { bytes, sizeof bytes };
	struct git_index index;
	struct error err;
	git_index_digest(own, (uint8_t[DIGEST_LEN]){ 0 }, &err);
	if (git_index_parse(arena, own, (struct slice){ 0 }, 20, &index, &err) < 0)
		return;
	require(!*index.shared || text_only(index.shared, DIGITS "abcdef"));
	vec_each(entry, &index.entries)
		require(S_ISREG(entry->mode) && *entry->path && strlen(entry->object) == 40);
	int folder = scratch_clear();
	scratch_put("index", own);
	git_index_set_stats(folder, &index, &err);
	require(read_file(folder, "index", own.len, &written) == 0 && written.len == own.len &&
		faccessat(folder, "index.lock", F_OK, 0) < 0);
}

/* Whatever is accepted can be stored. */
static void check_events(struct arena *arena, struct slice input)
{
	auto_buf struct buf stored = { 0 };
	json_auto_t *events = events_decode(slice_of_text("{\"two\": \"lines, long enough\"}\n\n"),
					    exact_copy(arena, input));
	if (!events)
		return;
	require(json_array_size(events) == 2);
	json_add_line(&stored, events);
	require_printable(slice_of(&stored));
}

/* An object comes through the parser and its reader unchanged. */
static void check_round_trip(struct arena *arena, struct slice input)
{
	auto_buf struct buf lines = { 0 };
	auto_buf struct buf answer = { 0 };
	buf_add(&lines, input.ptr, input.len);
	buf_add_byte(&lines, '\n');
	require(answer_question(PARSE_EVENTS, slice_of(&lines), &answer));
	json_auto_t *events = events_decode(slice_of(&lines), slice_of(&answer));
	require(events);
	size_t index = 0;
	for (struct slice rest = slice_of(&lines), line; slice_take_until(&rest, '\n', &line);
	     index++) {
		json_auto_t *direct = json_parse(line);
		require(!json_is_object(direct) ||
			json_equal(direct, json_array_get(events, index)));
	}
}

static void check_answers(struct slice input)
{
	static const struct parser readers[] = { { 's', check_shell },      { 'c', check_config },
						 { 'i', check_index },      { 'e', check_events },
						 { 'r', check_round_trip }, { 0 } };
	struct slice answer = input;
	slice_skip(&answer, 1);
	forged_answer = &answer;
	check_one_of(readers, input);
	forged_answer = NULL;
}

#define NONE "\0\0\0\0"
#define HASH ZEROS_32 "12345678\0"
#define ONE "\0\0\0\1"

const struct target answers_target = {
	"answers",
	check_answers,
	{ BYTES("s\0\1a loop\0"
		"\1\0\1\0" ONE "\0A=1\0" ONE "\1$x\0" NONE "\0\0\0\0" NONE NONE ONE "\0in\0"),
	  BYTES("c\1core\0bare\0true\0\0filter\0clean\0cat\0\1lfs\0"),
	  BYTES("i\1\1\0a\0" HASH "\0\0\x81\xa4" ONE ONE "\0\0\0\x44"), BYTES("i\1\0" HASH),
	  BYTES("i" ZEROS_32),
	  BYTES("e\0" ONE "k\0\1\0\0\0\4"
		"\2" ONE "s"
		"\3" NONE ONE "\4" NONE ONE "\5"
		"\7"),
	  BYTES("r{\"a\":[-1,2.5e9,true,false,null,{}],\"\\u00e9\":\"\\u0000\"}\n[]\n{\"b\":"
		"\"\\ud800\"}") },
};
