#include "agent/transcript.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

enum {
	WIDEST_LINE = 400
};

act_list transcript_acts(struct arena *arena, const json_t *line)
{
	const json_t *event = json_object_get(line, "event");
	const char *name = json_get_text(line, "client");
	const struct agent_client *client = *name ? agent_client_named(name) : agent_clients[0];
	act_list acts = { 0 };
	if (!event)
		vec_push(arena, &acts,
			 (struct act){ .kind = ACT_OUTPUT,
				       .id = "",
				       .name = json_get_text(line, "stream"),
				       .text = json_get_text(line, "text") });
	else if (client)
		client->read_event(arena, event, &acts);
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
		add_lines(out, indented, *act->name ? "started: " : "started",
			  *act->text ? arena_printf(&arena, "%s, in %s mode", act->name, act->text)
				     : act->name,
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
	if (follower->fd < 0 && (follower->fd = open_regular(dir, name, O_NOFOLLOW)) < 0) {
		follower->has_failed |= errno != ENOENT;
		return NULL;
	}
	for (;;) {
		struct slice rest = slice_of(pending), line;
		slice_skip(&rest, follower->taken);
		if (slice_take_until(&rest, '\n', &line)) {
			follower->taken += line.len + 1;
			json_t *value = json_parse(line);
			if (value)
				return value;
			follower->has_failed = true;
			continue;
		}
		buf_drop_front(pending, follower->taken);
		follower->taken = 0;
		ssize_t got = read(follower->fd, buf_reserve(pending, 64 * KIB + pending->len),
				   64 * KIB + pending->len);
		follower->has_failed |= got < 0;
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
