/* The review as one page that loads nothing: totals, what went wrong, and every run. */
#include <sodium.h>

#include "base/base64.h"
#include "base/text.h"
#include "cli/templates.h"
#include "document/document.h"
#include "programs/review/review.h"

/* page/style.css and page/script.js, which the build compiles in. */
extern const struct template page_assets[];

/* The runs share this, so that a browser can hold a large batch's page. */
#define PAGE_SIZE (64 * MIB)
#define LEAST_SIZE (16 * KIB)
#define MOST_SIZE (8 * MIB)
enum {
	MOST_OPEN = 12, /* a longer list starts closed */
	MOST_LISTED_FINDINGS = 2000
};

static void add_head(struct buf *out, const struct review *review)
{
	const char *script = page_assets[1].text;
	uint8_t digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256(digest, (const uint8_t *)script, strlen(script));
	buf_printf(out,
		   "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
		   "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
		   "style-src 'unsafe-inline'; script-src 'sha256-%s'\">\n"
		   "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
		   "<style>\n%s</style>\n<script type=\"module\">%s</script>\n",
		   base64_of(review->arena, (struct slice){ digest, sizeof digest }, false),
		   page_assets[0].text, script);
	html_printf(out,
		    "<title>Review of %s</title>\n</head>\n<body>\n<main>\n<h1>Review of %s</h1>\n",
		    review->id, review->id);
}

static const char *grouped(struct arena *arena, uint64_t number)
{
	return number < 1000 ? arena_printf(arena, "%u", (unsigned)number)
			     : arena_printf(arena, "%s,%03u", grouped(arena, number / 1000),
					    (unsigned)(number % 1000));
}

static void add_totals(struct buf *out, const struct review *review)
{
	struct arena *arena = review->arena;
	const uint64_t *tokens = review->usage.tokens;
	json_auto_t *mean = review_mean(review);
	const char *passes = arena_printf(arena, "; the judge passed %lld of %lld", review->passed,
					  review->judged);
	const char *const totals[][3] = {
		{ "Ended", grouped(arena, (uint64_t)review->ended),
		  arena_printf(arena, "%lld running, %lld not started", review->running,
			       review->unstarted) },
		{ "Ok", grouped(arena, (uint64_t)(review->ended - review->failed)),
		  arena_printf(arena, "%lld failed, %lld empty%s", review->failed, review->empty,
			       review->judged ? passes : "") },
		{ "Mean score",
		  json_is_real(mean) ? arena_printf(arena, "%.4g", json_real_value(mean)) : "none",
		  json_is_real(mean) ? review_mean_basis(review) : "" },
		{ "Time", arena_strdup(arena, format_elapsed(review->duration_ms).text),
		  "of all runs" },
		{ "Tokens", grouped(arena, usage_tokens(&review->usage)),
		  arena_printf(arena, "%s in, %s out; cache: %s read, %s written",
			       grouped(arena, tokens[TOKENS_INPUT]),
			       grouped(arena, tokens[TOKENS_OUTPUT]),
			       grouped(arena, tokens[TOKENS_CACHE_READ]),
			       grouped(arena, tokens[TOKENS_CACHE_WRITE])) },
		{ "Cost", arena_strdup(arena, usage_format_cost(&review->usage).text),
		  "at model.prices, with monitors and retried runs" },
	};
	html_printf(out, "<div class=\"%s\"><strong>%s.</strong> %s",
		    review->is_ok ? "done" : "todo",
		    review->is_ok ? "Nothing found" : "Needs a look", review_summary(review));
	if (review->paused)
		html_printf(out, "<p>The batch is paused; %s</p>", review->paused);
	if (review->advice)
		html_printf(out, "<p>%s</p>", review->advice);
	buf_add_text(out, "</div>\n<dl id=\"totals\">\n");
	array_each(total, totals)
		html_printf(out, "<div><dt>%s</dt><dd>%s</dd><dd>%s</dd></div>\n", (*total)[0],
			    (*total)[1], (*total)[2]);
	buf_add_text(out, "</dl>\n");
}

static void open_group(struct buf *out, const char *id, const char *title, size_t count)
{
	buf_printf(out, "<details id=\"%s\"%s><summary>", id, count <= MOST_OPEN ? " open" : "");
	html_printf(out, "%s", title);
	buf_printf(out, " <b>%zu</b></summary>\n", count);
}

/* With CAUSE_NONE, the empty runs. */
static void add_group(struct buf *out, const struct review *review, enum cause cause)
{
	auto_buf struct buf rows = { 0 };
	size_t count = 0;
	vec_each(run, &review->runs) {
		if (run->is_retried ||
		    (cause ? run->is_empty || run->cause != cause : !run->is_empty))
			continue;
		count++;
		buf_add_text(&rows, "<tr><td>");
		page_add_link(&rows, run->task, run->run);
		html_printf(&rows, "<td>%s<td class=\"text\">%s\n",
			    review_outcome(review->arena, run), run->reason);
	}
	if (!count)
		return;
	open_group(out, cause ? cause_names[cause] : "empty",
		   cause ? arena_printf(review->arena, "Failed, caused by %s",
					review_cause_title(cause))
			 : "Empty runs",
		   count);
	buf_printf(out, "<table class=\"group\">\n%s</table></details>\n", rows.data);
}

static void add_number(struct buf *out, bool is_known, double number, const char *shown)
{
	if (is_known)
		buf_printf(out, "<td class=\"number\" data-sort=\"%.12g\">%s", number, shown);
	else
		buf_add_text(out, "<td>");
}

static void add_row(struct buf *out, const struct reviewed_run *run)
{
	auto_arena struct arena arena = { 0 };
	double score = json_number_value(run->score);
	uint64_t tokens = usage_tokens(&run->usage);
	const char *monitor = json_is_string(run->monitor) ? json_string_value(run->monitor) : "";
	html_printf(out, "<tr class=\"%s\"><td>", run->is_retried ? "retried" : "");
	page_add_link(out, run->task, run->run);
	html_printf(out, "<td class=\"%s\">%s%s%s<td>%s", run->reason ? "bad" : "good",
		    *run->outcome ? run->outcome : "running", run->is_empty ? ", empty" : "",
		    run->is_retried ? ", retried" : "",
		    !run->passed                ? ""
		    : json_is_true(run->passed) ? "passed"
						: "not passed");
	add_number(out, json_is_number(run->score), score, arena_printf(&arena, "%.6g", score));
	html_printf(out, "<td>%s<td class=\"%s\">%s", run->cause ? cause_names[run->cause] : "",
		    text_equal(monitor, "clear") ? "" : "bad", monitor);
	add_number(out, run->findings, (double)run->findings, grouped(&arena, run->findings));
	add_number(out, *run->outcome, (double)run->duration_ms,
		   format_elapsed(run->duration_ms).text);
	add_number(out, tokens, (double)tokens, grouped(&arena, tokens));
	add_number(out, tokens, (double)run->usage.cost, usage_format_cost(&run->usage).text);
	buf_add_byte(out, '\n');
}

static void add_table(struct buf *out, const struct review *review)
{
	static const char *const columns[] = { "Task",     "Outcome", "Judge",
					       "Score",    "Cause",   "Monitor (a model)",
					       "Findings", "Time",    "Tokens",
					       "Cost" };
	buf_add_text(out, "<h2>Every run</h2>\n<p><input id=\"search\" type=\"search\" "
			  "aria-label=\"Search\" placeholder=\"Search tasks, transcripts and "
			  "changes\"> <output id=\"shown\"></output></p>\n"
			  "<div class=\"wide\"><table id=\"runs\"><thead><tr>");
	array_each(column, columns)
		html_printf(out, "<th><button>%s</button>", *column);
	buf_add_text(out, "</thead><tbody>\n");
	vec_each(run, &review->runs)
		add_row(out, run);
	buf_add_text(out, "</tbody></table></div>\n</main>\n");
}

static void flush(struct buf *out)
{
	fwrite(buf_text(out), 1, out->len, stdout);
	buf_truncate(out, 0);
}

void review_print_page(const struct review *review)
{
	auto_buf struct buf out = { 0 };
	struct redactor redactor = { 0 };
	size_t size = MIN(MAX(PAGE_SIZE / MAX(review->runs.len, 1), LEAST_SIZE), MOST_SIZE);
	/* The page is made to be handed on, and a run's files are not redacted as its record is. */
	redactor_learn(review->arena, &redactor, &(struct policy){ 0 });
	add_head(&out, review);
	add_totals(&out, review);
	add_group(&out, review, CAUSE_NONE);
	array_each(cause, review_causes)
		add_group(&out, review, *cause);
	if (review->findings.len) {
		open_group(&out, "findings", "Findings", review->findings.len);
		page_add_findings(&out, review->findings.at,
				  MIN(review->findings.len, MOST_LISTED_FINDINGS), true);
		if (review->findings.len > MOST_LISTED_FINDINGS)
			buf_add_text(&out, "<p>The rest are with their runs.</p>\n");
		buf_add_text(&out, "</details>\n");
	}
	add_table(&out, review);
	vec_each(run, &review->runs) {
		if (run->run)
			page_add_run(&out, review, run, &redactor, size);
		flush(&out);
	}
	buf_add_text(&out, "</body>\n</html>\n");
	flush(&out);
}
