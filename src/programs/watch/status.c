/* How the runs and the batch stand. */
#include <sodium.h>

#include "base/text.h"
#include "programs/watch/feed.h"

enum {
	REPEATS = 4, /* of one call in a row */
	STATUS_PERIOD_MS = 5000
};

static const char *json_as_number(struct arena *arena, const json_t *amount)
{
	return json_is_string(amount) ? json_string_value(amount)
				      : arena_printf(arena, "%.12g", json_number_value(amount));
}

static const char *of_limit(struct arena *arena, const struct watched *watched, const char *key,
			    json_int_t used)
{
	json_int_t limit = json_get_int(watched->limits, key);
	return arena_printf(arena, limit ? "%lld/%lld" : "%lld", used, limit);
}

const char *watched_budgets(struct arena *arena, const struct watched *watched)
{
	auto_buf struct buf text = { 0 };
	buf_printf(&text, "turns %s, tokens %s",
		   of_limit(arena, watched, "turns", (json_int_t)watched->usage.turns),
		   of_limit(arena, watched, "tokens", (json_int_t)usage_tokens(&watched->usage)));
	if (watched->usage.cost)
		buf_printf(&text, ", cost %s", usage_format_cost(&watched->usage).text);
	if (watched->usage.cost && json_object_get(watched->limits, "cost"))
		buf_printf(&text, "/%s",
			   json_as_number(arena, json_object_get(watched->limits, "cost")));
	json_each_member(name, amount, watched->spent)
		buf_printf(&text, ", %s %s", name, json_string_value(amount));
	buf_printf(&text, ", denied %lld", watched->denials);
	return arena_strdup(arena, text.data);
}

const char *watched_state(const struct watched *watched)
{
	return watched->waiting > 0    ? "waits"
	       : watched->is_idle      ? "idle"
	       : watched->is_repeating ? "repeats"
				       : "runs";
}

bool watched_note_call(struct watched *watched, const struct act *call)
{
	auto_arena struct arena arena = { 0 };
	const char *text = arena_printf(&arena, "%s %s", call->name,
					call->input && call->tool != TOOL_SHELL
						? json_as_text(&arena, call->input)
						: call->text);
	uint64_t hash[2];
	int count = 0;
	bool was_repeating = watched->is_repeating;
	crypto_generichash((uint8_t *)hash, sizeof hash, (const uint8_t *)text, strlen(text), NULL,
			   0);
	watched->recent_calls[watched->calls++ % RECENT_CALLS] = hash[0];
	/* A test that is run after each edit is half of the calls, and that is progress. */
	bool is_in_a_row = watched->calls >= REPEATS;
	for (size_t back = 1; back <= MIN(watched->calls, RECENT_CALLS); back++) {
		bool is_same =
			watched->recent_calls[(watched->calls - back) % RECENT_CALLS] == hash[0];
		is_in_a_row &= is_same || back > REPEATS;
		count += is_same;
	}
	watched->is_repeating = is_in_a_row || count > RECENT_CALLS / 2;
	return watched->is_repeating && !was_repeating;
}

struct totals {
	json_int_t running, waiting, queued;
	int64_t elapsed_ms;
	struct usage usage;
};

static struct totals totals_of(const struct watch_feed *feed)
{
	struct totals totals = { .usage = feed->usage };
	for (const struct watched *each = feed->runs; each; each = each->next) {
		totals.running++;
		totals.waiting += each->waiting > 0;
		usage_add(&totals.usage, &each->usage);
		usage_add(&totals.usage, &each->monitors_usage);
	}
	totals.queued = MAX(feed->tasks - feed->ended - totals.running, 0);
	totals.elapsed_ms = (feed->ended_at ? feed->ended_at : wall_clock_ms()) - feed->started_at;
	return totals;
}

const char *feed_describe(struct arena *arena, const struct watch_feed *feed)
{
	struct totals totals = totals_of(feed);
	auto_buf struct buf text = { 0 };
	buf_printf(&text, "%lld running, %lld waiting", totals.running, totals.waiting);
	if (feed->batch)
		buf_printf(&text, ", %lld queued, %lld ended, %lld not ok; %s%s", totals.queued,
			   feed->ended, feed->failed, format_elapsed(totals.elapsed_ms).text,
			   feed->is_paused ? "; paused" : "");
	if (usage_tokens(&totals.usage))
		buf_printf(&text, "; %llu tokens", (unsigned long long)usage_tokens(&totals.usage));
	if (totals.usage.cost)
		buf_printf(&text, ", cost %s", usage_format_cost(&totals.usage).text);
	return arena_strdup(arena, text.data);
}

static json_t *status_to_json(const struct watch_feed *feed)
{
	struct totals totals = totals_of(feed);
	int64_t now = wall_clock_ms();
	json_t *runs = json_array();
	for (const struct watched *each = feed->runs; each; each = each->next)
		json_push(runs,
			  json_pack("{sssO?sssIsIso}", "run", each->run.id, "task", each->task,
				    "state", watched_state(each), "elapsed_ms",
				    (json_int_t)(each->started_at ? now - each->started_at : 0),
				    "denied", each->denials, "usage", usage_to_json(&each->usage)));
	return json_pack("{sisssssosIsIsIsIsIsbsoso}", "v", WATCH_VERSION, "time",
			 format_moment(now).text, "event", "status", "batch",
			 json_text(feed->batch ? feed->batch->id : NULL), "elapsed_ms",
			 (json_int_t)totals.elapsed_ms, "queued", totals.queued, "running",
			 totals.running, "ended", feed->ended, "not_ok", feed->failed, "paused",
			 feed->is_paused, "usage", usage_to_json(&totals.usage), "runs", runs);
}

void feed_add_status(struct watch_feed *feed)
{
	auto_arena struct arena arena = { 0 };
	const char *counts = arena_printf(&arena, "%lld %lld %d", totals_of(feed).running,
					  feed->ended, feed->is_over);
	bool is_due = feed->prints_json && steady_clock_ms() - feed->told_at >= STATUS_PERIOD_MS;
	if (!is_due && text_equal(counts, buf_text(&feed->status)))
		return;
	buf_truncate(&feed->status, 0);
	buf_add_text(&feed->status, counts);
	feed->told_at = steady_clock_ms();
	json_auto_t *status = feed->prints_json ? status_to_json(feed) : NULL;
	if (status)
		json_add_line(&feed->lines, status);
	else if (feed->batch)
		buf_printf(&feed->lines, "%.8s %s  %s\n",
			   strchr(format_moment(wall_clock_ms()).text, 'T') + 1, feed->batch->id,
			   feed_describe(&arena, feed));
}
