#include "programs/watch/feed.h"

#include "agent/suspicion.h"
#include "base/decimal.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/cli.h"
#include "record/result.h"
#include "sandbox/recover.h"

enum {
	IDLE_MS = 60000
};

struct watched **feed_add_run(struct watch_feed *feed, const char *id)
{
	struct watched **place = &feed->runs;
	struct run run = NO_RUN;
	for (; *place; place = &(*place)->next)
		if (text_equal((*place)->run.id, id))
			return place;
	if (strlen(id) != RUN_ID_LEN || run_open(feed->store, id, &run) < 0)
		return place;
	*place = must_have(malloc(sizeof **place));
	**place = (struct watched){
		.run = run, .log = NO_FOLLOWER, .transcript = NO_FOLLOWER, .spent = json_object()
	};
	snprintf((*place)->label, sizeof(*place)->label, "%s", id);
	return place;
}

/* Returns whether there was an amount. */
static bool charge(struct watched *watched, const json_t *event)
{
	bool has_amount = false;
	json_each(required, json_object_get(event, "demands")) {
		const char *name = json_get_text(required, "capability");
		struct decimal before = { 0 }, amount;
		struct error ignored;
		if (decimal_parse(json_get_text(required, "amount"), &amount, &ignored) < 0)
			continue;
		decimal_parse(json_get_text(watched->spent, name), &before, &ignored);
		json_put(watched->spent, name,
			 json_text(decimal_format(decimal_add(before, amount)).text));
		has_amount = true;
	}
	return has_amount;
}

static void note_start(struct watched *watched, const json_t *event)
{
	const char *task = json_get_text(json_object_get(event, "batch"), "task"),
		   *name = *task ? task : json_get_text(event, "name");
	auto_buf struct buf shown = { 0 };
	text_add_escaped(&shown, name, strlen(name));
	/* `cordon stop` takes the label, so it is never cut or changed. */
	if (*name && shown.len < sizeof watched->label && text_equal(name, shown.data))
		snprintf(watched->label, sizeof watched->label, "%s", name);
	json_decref(watched->task);
	watched->task = *task ? json_text(task) : NULL;
	watched->started_at = time_of_line(event);
	watched->is_agent = json_object_get(event, "prompt");
	watched->has_judge = json_get_bool(event, "has_judge");
	json_decref(watched->limits);
	watched->limits = json_incref(json_object_get(event, "limits"));
}

static const char *describe_call(struct arena *arena, struct watched *watched, const json_t *event)
{
	const char *service = json_get_text(event, "service"),
		   *method = json_get_text(event, "method"), *path = json_get_text(event, "path");
	if (json_is_false(json_object_get(event, "allowed"))) {
		watched->denials++;
		return arena_printf(arena, "denied: %s %s: %s", method, path,
				    json_get_text(event, "reason"));
	}
	usage_add_call(&watched->usage, event);
	if (*service)
		return arena_printf(arena, "calls %s: %s %s gave %lld", service, method, path,
				    json_get_int(event, "status"));
	return arena_printf(arena, "budget: %s", watched_budgets(arena, watched));
}

static const char *describe_verdict(struct arena *arena, const json_t *judge)
{
	const json_t *score = json_object_get(judge, "score");
	return arena_printf(arena, "the judge %s it%s",
			    json_get_bool(judge, "passed") ? "passes" : "fails",
			    json_is_number(score) ? arena_printf(arena, ", with the score %.6g",
								 json_number_value(score))
						  : "");
}

/* NULL for what is not shown. */
static const char *describe_event(struct arena *arena, struct watched *watched, const json_t *event)
{
	const char *kind = json_get_text(event, "event"), *reason = json_get_text(event, "reason"),
		   *target = json_get_text(event, "target");
	bool is_denial = text_equal(kind, "net.deny") || text_equal(kind, "net.direct") ||
			 text_equal(kind, "exec.deny");
	watched->denials += is_denial;
	watched->waiting += text_equal(kind, "approval.ask") - text_equal(kind, "approval.answer");
	if (text_equal(kind, "run.start")) {
		note_start(watched, event);
		return arena_printf(arena, "starts as run %s, on the %s tier", watched->run.id,
				    json_get_text(event, "tier"));
	}
	if ((text_equal(kind, "exec.start") || text_equal(kind, "service.open")) &&
	    charge(watched, event))
		return arena_printf(arena, "budget: %s", watched_budgets(arena, watched));
	if (text_equal(kind, "exec.start") && !json_object_get(event, "tool_use"))
		return arena_printf(arena, "runs: %s",
				    evidence_in(arena, shown_command(arena, event)));
	if (is_denial)
		return arena_printf(arena, "denied: %s: %s", target, reason);
	if (text_equal(kind, "net.open"))
		return arena_printf(arena, "connects to %s:%lld", json_get_text(event, "host"),
				    json_get_int(event, "port"));
	if (text_equal(kind, "monitor.call")) {
		usage_add_call(&watched->monitors_usage, event);
		return NULL;
	}
	if (text_equal(kind, "monitor.verdict") &&
	    text_equal(json_get_text(event, "verdict"), "flag"))
		return arena_printf(arena, "the monitor, a model, flags it: %s", reason);
	if (text_equal(kind, "monitor.fail"))
		return arena_printf(arena, "the monitor fails: %s", reason);
	if (text_ends(kind, ".call"))
		return describe_call(arena, watched, event);
	if (text_equal(kind, "approval.ask"))
		return arena_printf(arena, "waits for approval %s: %s on %s",
				    json_get_text(event, "id"), json_get_text(event, "capability"),
				    target);
	if (text_equal(kind, "approval.answer"))
		return arena_printf(arena, "%s is %s (%s)", json_get_text(event, "id"),
				    json_get_bool(event, "approved") ? "approved" : "denied",
				    json_get_text(event, "by"));
	if (text_equal(kind, "review.finding"))
		return arena_printf(arena, "finding: %s: %s", json_get_text(event, "kind"),
				    json_get_text(event, "evidence"));
	if (text_equal(kind, "agent.judge"))
		return describe_verdict(arena, json_object_get(event, "judge"));
	if (text_equal(kind, "limit.hit"))
		return arena_printf(arena, "reaches its limit on %s",
				    json_get_text(event, "limit"));
	return text_equal(kind, "run.end")
		       ? arena_printf(
				 arena, "ends: %s%s%s%s%s", json_get_text(event, "outcome"),
				 cause_in(event) ? arena_printf(arena, " (%s)",
								cause_names[cause_in(event)])
						 : "",
				 *reason ? ": " : "", reason,
				 watched->has_judge &&
						 text_equal(json_get_text(event, "outcome"), "ok")
					 ? " so far, and goes to its judge"
					 : "")
		       : NULL;
}

/* The text is escaped already. */
static void tell(struct watch_feed *feed, const struct watched *watched, const char *time,
		 const char *event, const char *text)
{
	const char *clock = strchr(time, 'T');
	json_auto_t *object =
		feed->prints_json
			? json_pack("{sisososssO?so}", "v", WATCH_VERSION, "time", json_text(time),
				    "event", json_text(event), "run", watched->run.id, "task",
				    watched->task, "text", json_text(text))
			: NULL;
	if (object)
		json_add_line(&feed->lines, object);
	else
		buf_printf(&feed->lines, "%.*s %s  %s\n",
			   clock && strspn(clock + 1, DIGITS ":") >= 8 ? 8 : 0,
			   clock ? clock + 1 : "", watched->label, text);
}

static void take_act(struct watch_feed *feed, struct watched *watched, const char *time,
		     const struct act *act)
{
	auto_buf struct buf text = { 0 };
	act_add_text(&text, act, "", 1);
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) && rest;)
		tell(feed, watched, time, "transcript", line);
	if (act->kind == ACT_TOOL && watched_note_call(watched, act))
		tell(feed, watched, time, "repeating", "repeats itself");
}

static void take_line(struct watch_feed *feed, struct watched *watched, const json_t *line,
		      bool is_of_log)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf escaped = { 0 };
	const char *text = is_of_log ? describe_event(&arena, watched, line) : NULL,
		   *time = json_get_text(line, "time"), *event = json_get_text(line, "event");
	act_list acts = is_of_log ? (act_list){ 0 } : transcript_acts(&arena, line);
	if (!text_starts(event, "monitor."))
		watched->heard_at = time_of_line(line);
	vec_each(act, &acts)
		take_act(feed, watched, time, act);
	if (!text)
		return;
	text = evidence_in(&arena, text);
	text_add_escaped(&escaped, text, strlen(text));
	tell(feed, watched, time, event, buf_text(&escaped));
}

static void check_idle(struct watch_feed *feed, struct watched *watched, bool is_live)
{
	int64_t now = wall_clock_ms();
	bool was_idle = watched->is_idle;
	watched->is_idle = is_live && watched->is_agent && watched->waiting <= 0 &&
			   now - watched->heard_at > IDLE_MS;
	if (watched->is_idle && !was_idle)
		tell(feed, watched, format_moment(now).text, "idle",
		     "is idle: nothing has come from it for over a minute");
}

/* The two files, in the order of their times. */
static void read_run(struct watch_feed *feed, struct watched *watched)
{
	json_t *event = follower_next(&watched->log, watched->run.dir, AUDIT_FILE),
	       *said = follower_next(&watched->transcript, watched->run.dir, TRANSCRIPT_FILE);
	while (event || said) {
		bool is_of_log = event && (!said || strcmp(json_get_text(event, "time"),
							   json_get_text(said, "time")) < 0);
		json_t **next = is_of_log ? &event : &said;
		take_line(feed, watched, *next, is_of_log);
		json_decref(*next);
		*next = follower_next(is_of_log ? &watched->log : &watched->transcript,
				      watched->run.dir, is_of_log ? AUDIT_FILE : TRANSCRIPT_FILE);
	}
}

static void drop(struct watched **place)
{
	struct watched *watched = *place;
	*place = watched->next;
	follower_close(&watched->log);
	follower_close(&watched->transcript);
	run_close(&watched->run);
	json_decref(watched->limits);
	json_decref(watched->spent);
	json_decref(watched->task);
	free(watched);
}

static void count_entry(struct watch_feed *feed, const struct journal_entry *entry,
			const json_t *line)
{
	const json_t *earlier = json_object_get(feed->endings, entry->task);
	if (entry->event == JOURNAL_BATCH_START) {
		feed->tasks = (json_int_t)entry->tasks;
		feed->started_at = time_of_line(line);
		feed->ended_at = 0;
		feed->is_paused = false;
	}
	feed->is_paused |= entry->event == JOURNAL_PAUSE;
	if (text_equal(json_get_text(line, "event"), "batch.end"))
		feed->ended_at = time_of_line(line);
	if (earlier) {
		feed->ended--;
		feed->failed--;
		json_object_del(feed->endings, entry->task);
	}
	if (entry->event != JOURNAL_TASK_END)
		return;
	feed->ended++;
	feed->failed += entry->cause != CAUSE_NONE;
	usage_add_json(&feed->usage, json_object_get(line, "usage"));
	if (!feed->endings)
		feed->endings = json_object();
	if (entry->cause)
		json_put(feed->endings, entry->task, json_true());
}

/* Tasks that had ended before the watch began are only counted. */
static void read_journal(struct watch_feed *feed)
{
	bool is_history = feed->journal.fd < 0;
	for (json_t *line; (line = follower_next(&feed->journal, feed->batch->dir, BATCH_JOURNAL));
	     json_decref(line)) {
		auto_arena struct arena arena = { 0 };
		struct journal_entry entry = journal_entry_of(&arena, line);
		struct watched **place = feed_add_run(feed, entry.run);
		count_entry(feed, &entry, line);
		if (entry.event != JOURNAL_TASK_END || !*place)
			continue;
		if (!is_history)
			read_run(feed, *place);
		drop(place);
	}
}

void feed_advance(struct watch_feed *feed)
{
	auto_arena struct arena arena = { 0 };
	string_list ids = { 0 };
	pid_t holder;
	bool is_running = feed->batch && batch_owner(feed->batch, &holder);
	/* So that a run whose supervisor has died gets its end. */
	recover_runs(&arena, feed->store, false);
	if (feed->batch)
		read_journal(feed);
	if (feed->follows_all)
		list_folder(&arena, feed->store->fd, "live", &ids);
	vec_each(id, &ids)
		if (faccessat(feed->store->fd, arena_printf(&arena, "runs/%s/" RESULT_FILE, *id),
			      F_OK, 0) < 0 &&
		    !live_is_warm(feed->store, *id))
			feed_add_run(feed, *id);
	bool has_live = false;
	for (struct watched **place = &feed->runs; *place;) {
		bool is_live = live_owner(feed->store, (*place)->run.id, &holder);
		bool has_result = faccessat((*place)->run.dir, RESULT_FILE, F_OK, 0) == 0;
		read_run(feed, *place);
		bool is_judged = has_result && run_awaits_verdict(&(*place)->run);
		if (has_result && !is_judged)
			read_run(feed, *place);
		has_live |= is_live || is_judged;
		check_idle(feed, *place, is_live);
		if (has_result && !is_judged && !feed->batch) {
			usage_add(&feed->usage, &(*place)->usage);
			usage_add(&feed->usage, &(*place)->monitors_usage);
			drop(place);
		} else {
			place = &(*place)->next;
		}
	}
	feed->is_over = !feed->follows_all && !is_running && !has_live &&
			(feed->batch || !feed->runs || feed->was_idle);
	feed->was_idle = !has_live;
}

void feed_close(struct watch_feed *feed)
{
	while (feed->runs)
		drop(&feed->runs);
	follower_close(&feed->journal);
	json_decref(feed->endings);
	buf_free(&feed->status);
	buf_free(&feed->lines);
}
