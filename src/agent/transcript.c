#include "agent/transcript.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

enum {
	WIDEST_LINE = 400
};

/* No value under six characters is redacted, so shorter words need no place here. */
const char *const transcript_words[] = { "assistant",
					 "classifier",
					 "command",
					 "content",
					 "decision_reason",
					 "decision_reason_type",
					 "errors",
					 "file_path",
					 "is_error",
					 "message",
					 "parent_tool_use_id",
					 "permissionMode",
					 "permission_denied",
					 "prompt",
					 "result",
					 "subtype",
					 "success",
					 "system",
					 "terminal_reason",
					 "tool_result",
					 "tool_use",
					 "tool_use_id",
					 NULL };

static const char *subject_of(struct arena *arena, const json_t *input)
{
	static const char *const keys[] = { "command", "file_path", "url", "prompt" };
	array_each(key, keys)
		if (*json_get_text(input, *key))
			return json_get_text(input, *key);
	auto_free char *dumped = input ? json_dumps(input, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
	return arena_strdup(arena, dumped ? dumped : "");
}

/* A string, or a list of strings or of blocks with a text. */
static const char *joined_text(struct arena *arena, const json_t *content)
{
	auto_buf struct buf text = { 0 };
	size_t index;
	json_t *part;
	if (json_is_string(content))
		return json_string_value(content);
	json_array_foreach(content, index, part)
		buf_printf(&text, "%s%s", index ? "\n" : "",
			   json_is_string(part) ? json_string_value(part)
						: json_get_text(part, "text"));
	return arena_strdup(arena, buf_text(&text));
}

static void add_blocks(struct arena *arena, const json_t *event, act_list *acts)
{
	bool is_delegated = json_is_string(json_object_get(event, "parent_tool_use_id")),
	     is_own = text_equal(json_get_text(event, "type"), "assistant");
	size_t index;
	json_t *block;
	json_array_foreach(json_object_get(json_object_get(event, "message"), "content"), index,
			   block) {
		const char *type = json_get_text(block, "type");
		if (text_equal(type, "text") && is_own)
			vec_push(arena, acts,
				 (struct act){ ACT_SAY, "", "", json_get_text(block, "text"), false,
					       is_delegated });
		else if (text_equal(type, "tool_use"))
			vec_push(arena, acts,
				 (struct act){ ACT_TOOL, json_get_text(block, "id"),
					       json_get_text(block, "name"),
					       subject_of(arena, json_object_get(block, "input")),
					       false, is_delegated });
		else if (text_equal(type, "tool_result"))
			vec_push(
				arena, acts,
				(struct act){ ACT_RESULT, json_get_text(block, "tool_use_id"), "",
					      joined_text(arena, json_object_get(block, "content")),
					      json_is_true(json_object_get(block, "is_error")),
					      is_delegated });
	}
}

act_list transcript_acts(struct arena *arena, const json_t *line)
{
	const json_t *event = json_object_get(line, "event");
	const char *type = json_get_text(event, "type"), *subtype = json_get_text(event, "subtype");
	bool is_system = text_equal(type, "system");
	act_list acts = { 0 };
	if (!event) {
		vec_push(arena, &acts,
			 (struct act){ ACT_OUTPUT, "", json_get_text(line, "stream"),
				       json_get_text(line, "text") });
	} else if (is_system && text_equal(subtype, "init")) {
		vec_push(arena, &acts,
			 (struct act){ ACT_START, "", json_get_text(event, "model"),
				       json_get_text(event, "permissionMode") });
	} else if (is_system && text_equal(subtype, "permission_denied")) {
		vec_push(arena, &acts,
			 (struct act){ ACT_REFUSAL, json_get_text(event, "tool_use_id"),
				       json_get_text(event, "decision_reason_type"),
				       json_get_text(event, "decision_reason") });
	} else if (text_equal(type, "result")) {
		/* An error of the API comes as a success that is an error. */
		bool is_error = !text_equal(subtype, "success") ||
				!json_is_false(json_object_get(event, "is_error"));
		const char *answer = json_get_text(event, "result");
		vec_push(arena, &acts,
			 (struct act){
				 ACT_END, "", json_get_text(event, "terminal_reason"),
				 *answer ? answer
					 : joined_text(arena, json_object_get(event, "errors")),
				 is_error });
	} else {
		add_blocks(arena, event, &acts);
	}
	return acts;
}

static void add_lines(struct buf *out, const char *prefix, const char *lead, const char *text,
		      size_t most)
{
	for (size_t count = 0; *text || !count; count++) {
		size_t len = strcspn(text, "\n"),
		       shown = most == SIZE_MAX || len < WIDEST_LINE ? len : WIDEST_LINE;
		while (shown < len && (text[shown] & 0xc0) == 0x80)
			shown--;
		buf_add_text(out, prefix);
		text_add_escaped(out, count ? "    " : lead, strlen(count ? "    " : lead));
		if (count == most) {
			buf_add_text(out, "...\n");
			return;
		}
		text_add_escaped(out, text, shown);
		buf_add_text(out, shown < len ? "...\n" : "\n");
		text += len + (text[len] == '\n');
	}
}

/* Each line has a lead of cordon's, so that the agent's text cannot pass for cordon's own. */
void act_add_text(struct buf *out, const struct act *act, const char *prefix, size_t most_lines)
{
	auto_arena struct arena arena = { 0 };
	const char *indented =
		arena_printf(&arena, "%s%s", prefix, act->is_delegated ? "  | " : "");
	if (act->kind == ACT_START)
		add_lines(out, indented,
			  "started: ", arena_printf(&arena, "%s, in %s mode", act->name, act->text),
			  1);
	else if (act->kind == ACT_SAY || act->kind == ACT_OUTPUT)
		add_lines(out, indented, act->kind == ACT_SAY ? "says: " : "> ", act->text,
			  most_lines == 1 ? 1 : SIZE_MAX);
	else if (act->kind == ACT_TOOL)
		add_lines(out, indented, arena_printf(&arena, "uses %.40s: ", act->name), act->text,
			  most_lines);
	else if (act->kind == ACT_RESULT)
		add_lines(out, indented, act->is_error ? "  fails: " : "  gets: ", act->text,
			  most_lines);
	else if (act->kind == ACT_REFUSAL)
		add_lines(out, indented,
			  arena_printf(&arena, "  refused by its %.40s: ",
				       *act->name ? act->name : "settings"),
			  act->text, most_lines);
	else if (act->is_error)
		add_lines(out, indented, "ends with an error: ", act->text, most_lines);
}

json_t *follower_next(struct follower *follower, int dir, const char *name)
{
	struct buf *pending = &follower->pending;
	if (follower->fd < 0 && (follower->fd = open_regular(dir, name, O_NOFOLLOW)) < 0)
		return NULL;
	for (;;) {
		struct slice rest = slice_of(pending), line;
		slice_skip(&rest, follower->taken);
		if (slice_take_until(&rest, '\n', &line)) {
			follower->taken += line.len + 1;
			json_t *value = json_parse(line);
			if (value)
				return value;
			continue;
		}
		buf_drop_front(pending, follower->taken);
		follower->taken = 0;
		ssize_t got = read(follower->fd, buf_reserve(pending, 64 * KIB + pending->len),
				   64 * KIB + pending->len);
		if (got <= 0)
			return NULL;
		buf_commit(pending, (size_t)got);
	}
}

void follower_close(struct follower *follower)
{
	close_fd(&follower->fd);
	buf_free(&follower->pending);
}
