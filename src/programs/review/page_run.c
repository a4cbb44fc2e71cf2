/* One run's part of the review page. Whatever is left out for its size is said to be. */
#include "agent/suspicion.h"
#include "base/text.h"
#include "client/diff.h"
#include "document/document.h"
#include "programs/review/review.h"
#include "workspace/apply/patch.h"

#define LARGEST_ARTIFACT (16 * MIB)
enum {
	MOST_ANCESTORS = 1000
};

struct part {
	struct buf *out;
	struct arena arena;
	const struct redactor *redactor;
	struct run run;
	json_t *start, *result;
	struct run_diff diff;
	const json_t
		*clean; /* as keys, the files with none of the run's secrets; NULL if it had none */
	size_t size;
};

static void part_close(struct part *part)
{
	run_diff_close(&part->diff);
	json_decref(part->start);
	json_decref(part->result);
	run_close(&part->run);
	arena_free(&part->arena);
}

void page_add_link(struct buf *out, const char *task, const char *run)
{
	if (run)
		html_printf(out, "<a href=\"#run-%s\">%s</a>", run, task ? task : run);
	else
		html_printf(out, "%s", task ? task : "");
}

void page_add_findings(struct buf *out, const struct review_finding *first, size_t count,
		       bool names_runs)
{
	buf_add_text(out, "<table class=\"group\">\n");
	for (const struct review_finding *finding = first; finding < first + count; finding++) {
		auto_arena struct arena arena = { 0 };
		buf_add_text(out, names_runs ? "<tr><td>" : "<tr>");
		if (names_runs)
			page_add_link(out, finding->task, finding->run);
		html_printf(out, "<td>%s<td class=\"text\">%s<td>%s\n", finding->kind,
			    finding->evidence, review_fate(&arena, finding));
	}
	buf_add_text(out, "</table>\n");
}

static size_t whole_characters(const char *text, size_t len)
{
	while (len && (text[len] & 0xc0) == 0x80)
		len--;
	return len;
}

static void add_block(struct buf *out, const char *kind, const char *text, size_t most)
{
	size_t len = strlen(text), head = len > most ? whole_characters(text, most / 2) : len;
	buf_printf(out, "<pre class=\"%s\">", kind);
	html_add_lines(out, text, head);
	if (head < len) {
		size_t tail = whole_characters(text, len - most / 2);
		buf_printf(out, "\n<i>[%zu bytes are left out]</i>\n", tail - head);
		html_add_lines(out, text + tail, len - tail);
	}
	buf_add_text(out, "</pre>\n");
}

static void add_titled(struct part *part, const char *title, const char *text)
{
	if (!*text)
		return;
	html_printf(part->out, "<h3>%s</h3>", title);
	add_block(part->out, "", text, part->size / 16);
}

static void add_omission(struct part *part, size_t count, const char *what, const char *where)
{
	if (count)
		html_printf(part->out, "<p class=\"omitted\">%s more %s left out; see %s.</p>\n",
			    arena_printf(&part->arena, "%zu", count), what, where);
}

static void add_act(struct part *part, const struct act *act)
{
	static const char *const leads[] = {
		[ACT_START] = "started",     [ACT_SAY] = "says", [ACT_TOOL] = "uses",
		[ACT_RESULT] = "gets",       [ACT_END] = "ends", [ACT_OUTPUT] = "prints",
		[ACT_REFUSAL] = "refused by"
	};
	auto_arena struct arena arena = { 0 };
	bool is_named = act->kind == ACT_START || act->kind == ACT_TOOL || act->kind == ACT_REFUSAL;
	html_printf(part->out, "<li class=\"%s\"><span>%s%s %s</span>",
		    act->is_error || act->kind == ACT_REFUSAL ? "bad" : "",
		    act->is_delegated ? "its agent " : "",
		    act->kind == ACT_RESULT && act->is_error ? "fails" : leads[act->kind],
		    is_named ? arena_printf(&arena, "%.60s", act->name) : "");
	add_block(part->out, act->kind == ACT_TOOL ? "call" : "",
		  act->tool != TOOL_SHELL && act->input ? json_as_text(&arena, act->input)
							: act->text,
		  part->size / 16);
}

static void add_transcript(struct part *part)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	auto_buf struct buf calls = { 0 };
	size_t end = part->out->len + part->size / 2, skipped = 0, unlisted = 0;
	if (faccessat(part->run.dir, TRANSCRIPT_FILE, F_OK, 0) < 0)
		return;
	buf_add_text(part->out, "<h3>Transcript</h3>\n<ol class=\"transcript\">\n");
	for (json_t *line; (line = follower_next(&follower, part->run.dir, TRANSCRIPT_FILE));
	     json_decref(line)) {
		auto_arena struct arena arena = { 0 };
		act_list acts = transcript_acts(&arena, line);
		vec_each(act, &acts) {
			if (part->out->len > end)
				skipped++;
			else if (act->kind != ACT_END || act->is_error)
				add_act(part, act);
			if (act->kind == ACT_TOOL && calls.len > part->size / 8)
				unlisted++;
			else if (act->kind == ACT_TOOL)
				html_printf(
					&calls, "<tr><td>%s<td>%s<td class=\"text\">%s\n",
					arena_printf(&arena, "%.19s", json_get_text(line, "time")),
					evidence_in(&arena, act->name),
					evidence_in(&arena, act->text));
		}
	}
	buf_add_text(part->out, "</ol>\n");
	const char *whole = "this run's own page, or its " TRANSCRIPT_FILE;
	add_omission(part, skipped, "steps are", whole);
	if (calls.len)
		buf_printf(part->out,
			   "<h3>Tool calls</h3>\n<table class=\"group calls\">\n%s</table>\n",
			   calls.data);
	add_omission(part, unlisted, "calls are", whole);
}

static void count_connection(json_t *all, const json_t *event)
{
	auto_arena struct arena arena = { 0 };
	const char *kind = json_get_text(event, "event"), *error = json_get_text(event, "error");
	const char *target, *fate;
	if (text_equal(kind, "net.allow")) {
		target = arena_printf(&arena, "%s:%lld", json_get_text(event, "host"),
				      json_get_int(event, "port"));
		fate = *error ? error : "connected";
	} else if (text_equal(kind, "net.deny") || text_equal(kind, "net.direct")) {
		target = json_get_text(event, "target");
		fate = text_equal(kind, "net.deny") ? "denied" : "a direct attempt, blocked";
	} else if (text_equal(kind, "peer.connect") && json_object_get(event, "to")) {
		target = arena_printf(&arena, "%s:%lld", json_get_text(event, "to"),
				      json_get_int(event, "port"));
		fate = *json_get_text(event, "from") ? arena_printf(&arena, "a peer, from %s",
								    json_get_text(event, "from"))
						     : "a peer";
	} else if (text_equal(kind, "model.call") || text_equal(kind, "service.call")) {
		target = json_get_text(event, *kind == 'm' ? "provider" : "service");
		fate = json_get_bool(event, "allowed") ? arena_printf(&arena, "answered %lld",
								      json_get_int(event, "status"))
						       : "denied";
	} else {
		return;
	}
	auto_buf struct buf cells = { 0 };
	html_printf(&cells, "<td>%s<td class=\"text\">%s", target, fate);
	const json_t *sums = json_object_get(all, cells.data);
	json_put(all, cells.data,
		 json_pack("{sIsIsI}", "count",
			   json_get_int(sums, "count") + MAX(json_get_int(event, "connections"), 1),
			   "sent", json_get_int(sums, "sent") + json_get_int(event, "bytes_sent"),
			   "received",
			   json_get_int(sums, "received") + json_get_int(event, "bytes_received")));
}

static void add_connections(struct part *part)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_auto_t *all = json_object(); /* by the first two cells of their row */
	size_t end = part->out->len + part->size / 8, skipped = 0;
	for (json_t *event; (event = follower_next(&follower, part->run.dir, AUDIT_FILE));
	     json_decref(event))
		count_connection(all, event);
	if (!json_object_size(all))
		return;
	buf_add_text(part->out, "<h3>Connections</h3>\n<table class=\"group connections\"><tr><th>"
				"Target<th>Fate<th>Times<th>Bytes sent<th>Received\n");
	json_each_member(cells, sums, all)
		if (part->out->len > end)
			skipped++;
		else
			buf_printf(part->out, "<tr>%s<td>%lld<td>%lld<td>%lld\n", cells,
				   json_get_int(sums, "count"), json_get_int(sums, "sent"),
				   json_get_int(sums, "received"));
	buf_add_text(part->out, "</table>\n");
	add_omission(part, skipped, "targets are", "`cordon logs`");
}

static bool may_hold_secret(const struct part *part, const struct stage *stage, const char *path)
{
	return part->clean &&
	       (stage != &part->diff.parts.at[0]->stage || !json_object_get(part->clean, path));
}

static void add_patch(struct part *part, const struct stage *stage,
		      const struct staged_change *change)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf patch = { 0 };
	struct error err;
	struct patch_size size = { 0 };
	if (patch_add_change(&patch, stage, change, &size, &err) < 0)
		buf_printf(&patch, "# %s\n", err.text);
	if (size.has_private_key || may_hold_secret(part, stage, change->path)) {
		buf_truncate(&patch, 0);
		buf_printf(&patch,
			   "# %s may hold a secret, so only `cordon diff` shows its lines\n",
			   change->path);
	}
	const char *line = redact_text(&arena, part->redactor, buf_text(&patch));
	size_t end = part->out->len + part->size / 8;
	buf_add_text(part->out, "<pre class=\"patch\">");
	while (*line && part->out->len < end) {
		size_t len = strcspn(line, "\n"),
		       shown = whole_characters(line, MIN(len, end - part->out->len));
		const char *tag = *line == '+' ? "ins" : *line == '-' ? "del" : NULL;
		buf_printf(part->out, tag ? "<%s>" : "%s", tag ? tag : "");
		html_add_lines(part->out, line, shown);
		buf_printf(part->out, tag ? "</%s>\n" : "%s\n", tag ? tag : "");
		line += shown < len ? shown : len + (line[len] != '\0');
		if (shown < len)
			break;
	}
	buf_printf(part->out, "%s</pre>\n", *line ? "<i>[the rest is left out]</i>" : "");
}

static void add_changes(struct part *part)
{
	const json_t *listed = json_object_get(part->result, "changes");
	size_t end = part->out->len + part->size / 4, skipped = 0, count = 0;
	vec_each(each, &part->diff.parts)
		vec_each(change, &(*each)->comparison.changes) {
			const struct stage *stage = &(*each)->stage;
			if ((*each)->is_applied || change->implied ||
			    (!change->held &&
			     (stage->is_git_folder || text_starts(change->path, ".git/"))))
				continue;
			buf_add_text(part->out, count++ ? "" : "<h3>Changes</h3>\n");
			if (part->out->len > end)
				skipped++;
			else
				add_patch(part, stage, change);
		}
	if (!count && json_array_size(listed))
		buf_add_text(part->out,
			     "<h3>Changes</h3>\n<p>Their lines are not shown, since they "
			     "are git's own, or were applied, exported or dropped.</p>\n");
	json_each(change, count ? NULL : listed)
		if (part->out->len > end)
			skipped++;
		else
			html_printf(part->out, "<div>%s %s</div>\n", json_get_text(change, "kind"),
				    json_get_text(change, "path"));
	add_omission(part, skipped, "files are", "`cordon diff`");
}

static void add_artifacts(struct part *part)
{
	const json_t *judge = json_object_get(json_object_get(part->start, "agent"), "judge");
	string_list paths = json_strings(&part->arena, json_object_get(judge, "artifacts"));
	const struct diff_part *work = part->diff.parts.len ? part->diff.parts.at[0] : NULL;
	buf_add_text(part->out, paths.len ? "<h3>Artifacts</h3>\n" : "");
	vec_each(path, &paths) {
		auto_buf struct buf content = { 0 };
		const struct staged_change *change =
			work ? comparison_find(&work->comparison, *path) : NULL;
		bool is_file = change && S_ISREG(change->mode);
		bool is_secret = is_file && may_hold_secret(part, &work->stage, *path);
		bool is_text =
			is_file && !is_secret &&
			entry_content(work->stage.tree, *path, LARGEST_ARTIFACT, &content) == 0 &&
			strlen(buf_text(&content)) == content.len;
		html_printf(part->out, "<p class=\"artifact\"><b>%s</b> %s</p>\n", *path,
			    is_text     ? ""
			    : is_secret ? "may hold a secret, so it is not shown"
			    : is_file ? "is binary or large; `cordon export RUN --to DIR` copies it"
				      : "is no file among the changes that wait");
		if (is_text)
			add_block(part->out, "artifact",
				  redact_text(&part->arena, part->redactor, buf_text(&content)),
				  part->size / 8 / paths.len);
	}
}

static void add_verdicts(struct part *part, const struct reviewed_run *of)
{
	struct arena *arena = &part->arena;
	const json_t *judge = json_object_get(part->result, "judge"),
		     *monitor = json_object_get(part->result, "monitor");
	html_printf(part->out, "<p class=\"%s\"><strong>%s%s</strong> %s</p>\n",
		    of->reason ? "todo" : "done", *of->outcome ? of->outcome : "running",
		    of->cause
			    ? arena_printf(arena, ", caused by %s.", review_cause_title(of->cause))
			    : ".",
		    of->reason ? of->reason : "");
	if (judge)
		html_printf(part->out, "<p>The judge has %s it%s. %s</p>\n",
			    json_is_true(of->passed) ? "passed" : "not passed",
			    json_is_number(of->score) ? arena_printf(arena, ", with the score %.6g",
								     json_number_value(of->score))
						      : "",
			    json_get_text(judge, "reason"));
	if (monitor)
		html_printf(part->out,
			    "<p>The monitor's verdict, which is that of the model %s: %s.</p>\n",
			    json_get_text(monitor, "model"), json_get_text(monitor, "verdict"));
}

/* It may have inherited changes from a run that had some. One that is gone may have had. */
static bool had_secrets(const struct store *store, const json_t *start)
{
	json_auto_t *earlier = json_incref((json_t *)start);
	for (int depth = 0; earlier && depth < MOST_ANCESTORS; depth++) {
		AUTO(run_close) struct run run = NO_RUN;
		const char *id = json_get_text(
			earlier, json_object_get(earlier, "forks") ? "forks" : "resumes");
		if (json_get_bool(earlier, "has_secrets") || !*id)
			return json_get_bool(earlier, "has_secrets");
		json_t *next = is_plain_name(id) && run_open(store, id, &run) == 0
				       ? audit_first_event(&run)
				       : NULL;
		json_decref(earlier);
		earlier = next;
	}
	return true;
}

static void add_files(struct part *part, const struct store *store)
{
	struct error err;
	json_auto_t *clean = had_secrets(store, part->start) ? json_object() : NULL;
	json_each(change, json_object_get(part->result, "changes"))
		if (json_is_false(json_object_get(change, "has_secret")))
			json_object_set(clean, json_get_text(change, "path"), json_true());
	part->clean = clean;
	if (run_diff_take(&part->arena, store, &part->run, &part->diff, &err) < 0)
		add_titled(part, "Its changes cannot be read", err.text);
	add_changes(part);
	add_artifacts(part);
	part->clean = NULL;
}

void page_add_run(struct buf *out, const struct review *review, const struct reviewed_run *of,
		  const struct redactor *redactor, size_t size)
{
	AUTO(part_close)
	struct part part = { out, .redactor = redactor, .run = NO_RUN, .size = size };
	struct arena *arena = &part.arena;
	html_printf(out,
		    "<section class=\"run\" id=\"run-%s\"><h2><a href=\"#-\">Back</a> %s</h2>\n",
		    of->run, review_name(arena, of->task, of->run));
	if (run_open(review->store, of->run, &part.run) == 0) {
		part.start = audit_first_event(&part.run);
		part.result = json_read_file(part.run.dir, RESULT_FILE);
	}
	add_verdicts(&part, of);
	if (of->findings) {
		buf_add_text(out, "<h3>Findings</h3>\n");
		page_add_findings(out, review->findings.at + of->first_finding, of->findings,
				  false);
	}
	if (json_object_get(part.start, "prompt"))
		add_titled(&part, "Task", json_get_text(part.start, "prompt"));
	else if (part.start)
		add_titled(&part, "Command", shown_command(arena, part.start));
	add_titled(&part, "Metadata", json_as_text(arena, of->metadata));
	add_titled(&part, json_object_get(part.result, "agent") ? "Answer" : "Output",
		   json_get_text(part.result, "stdout"));
	add_titled(&part, "Errors", json_get_text(part.result, "stderr"));
	add_titled(&part, "The judge's output",
		   json_get_text(json_object_get(part.result, "judge"), "output"));
	if (part.start) {
		add_transcript(&part);
		add_connections(&part);
		add_files(&part, review->store);
	} else {
		buf_add_text(out, "<p>It has no record.</p>\n");
	}
	buf_add_text(out, "</section>\n");
}
