#include "record/result.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"

#define AMENDED_FILE "." RESULT_FILE ".next"

static const char *const outcome_names[] = { "ok",      "failed",  "signalled", "limit", "denied",
					     "stopped", "refused", "error",     "lost" };

struct ending ending_of(enum outcome outcome, const char *reason)
{
	return (struct ending){ outcome <= OUTCOME_SIGNALLED ? RANK_STATUS : RANK_CAUSE, outcome,
				reason };
}

void result_conclude(struct arena *arena, struct result *result, struct ending ending)
{
	if (ending.rank <= result->rank && ending.rank != RANK_OVERRULING)
		return;
	result->rank = ending.rank;
	result->outcome = ending.outcome;
	result->limit = ending.limit;
	result->cause = ending.cause;
	result->reason = ending.reason ? arena_strdup(arena, ending.reason) : NULL;
}

void result_take_status(struct result *result, int status)
{
	if (WIFEXITED(status))
		result->exit_code = WEXITSTATUS(status);
	else
		result->signal = WTERMSIG(status);
}

enum outcome result_own_outcome(const struct result *result)
{
	return result->signal ? OUTCOME_SIGNALLED : result->exit_code ? OUTCOME_FAILED : OUTCOME_OK;
}

bool is_outcome(const char *name)
{
	return array_any(known, outcome_names, text_equal(name, *known));
}

int result_exit_status(const struct result *result)
{
	switch (result->outcome) {
	case OUTCOME_OK:
		return result->exit_code;
	case OUTCOME_FAILED:
		return result->exit_code ? result->exit_code : EXIT_ANSWER_NO;
	case OUTCOME_SIGNALLED:
	case OUTCOME_STOPPED:
		return EXIT_SIGNAL_BASE + (result->signal ? result->signal : SIGTERM);
	case OUTCOME_DENIED:
		return EXIT_CANNOT_EXECUTE;
	case OUTCOME_LIMIT:
		return text_equal(result->limit, "memory") ? EXIT_SIGNAL_BASE + SIGKILL
							   : EXIT_LIMIT;
	default:
		return EXIT_REFUSED;
	}
}

static json_t *integer_or_null(json_int_t value, bool known)
{
	return known ? json_integer(value) : json_null();
}

static void put_ending(json_t *object, const struct result *result)
{
	json_put(object, "outcome", json_text(outcome_names[result->outcome]));
	json_put(object, "cause", json_text(cause_names[result->cause]));
	json_put(object, "limit", json_text(result->limit));
	enum cause cause = cause_in(object);
	auto_arena struct arena arena = { 0 };
	const char *reason = result->reason;
	if (cause == CAUSE_WORK && !result->cause && result->outcome != OUTCOME_DENIED) {
		cause = result_blame(result);
		const char *excuse = result_explain_blame(&arena, result);
		reason = reason && excuse && result->limit
				 ? arena_printf(&arena, "%s, and %s", reason, excuse)
			 : reason ? reason
				  : excuse;
	}
	json_put(object, "cause", json_text(cause_names[cause]));
	json_put(object, "reason", json_text(reason));
	json_put(object, "exit_code", integer_or_null(result->exit_code, result->exit_code >= 0));
	json_put(object, "signal", integer_or_null(result->signal, result->signal));
	json_put(object, "duration_ms",
		 integer_or_null(result->duration_ms, result->duration_ms >= 0));
}

json_t *result_ending(const struct result *result)
{
	json_t *object = json_object();
	put_ending(object, result);
	return object;
}

static void put_report(json_t *object, const struct result *result)
{
	json_put(object, "denied", result->denied ? json_deep_copy(result->denied) : json_array());
	json_put(object, "notices", json_texts(result->notices.at, result->notices.len));
	if (result->has_usage)
		json_put(object, "usage", usage_to_json(&result->usage));
	vec_each(target, &result->targets) {
		if (!target->has_answered && !json_object_get(object, "unanswered"))
			json_put(object, "unanswered", json_array());
		if (!target->has_answered)
			json_push(json_object_get(object, "unanswered"), json_text(target->name));
	}
	if (result->metadata)
		json_put(object, "metadata", json_deep_copy(result->metadata));
	if (result->monitor)
		json_put(object, "monitor", json_deep_copy(result->monitor));
	if (result->agent)
		json_put(object, "agent", json_deep_copy(result->agent));
	json_put(object, "held", json_texts(result->held.at, result->held.len));
	json_put(object, "cleanup",
		 json_text(result->cleanup_incomplete ? "incomplete" : "complete"));
}

static void put_stream(json_t *object, const char *key, const struct capture *capture,
		       const struct redactor *redactor)
{
	auto_buf struct buf raw = { 0 };
	auto_buf struct buf clean = { 0 };
	if (!capture) {
		json_put(object, key, json_null());
		return;
	}
	capture_join(capture, &raw);
	if (redactor) {
		redact_bytes(redactor, &clean, buf_text(&raw), raw.len);
		buf_free(&raw);
	}
	json_put_buf(object, key, redactor ? &clean : &raw);
}

static json_t *summary_of(const struct capture *capture, const struct redactor *redactor)
{
	auto_buf struct buf raw = { 0 };
	auto_buf struct buf plain = { 0 };
	auto_buf struct buf clean = { 0 };
	auto_buf struct buf summary = { 0 };
	if (!capture)
		return json_null();
	capture_join(capture, &raw);
	strip_control_sequences(slice_of(&raw), ' ', &plain);
	redact_bytes(redactor, &clean, buf_text(&plain), plain.len);
	summarise_errors(slice_of(&clean), &summary);
	return json_text(buf_text(&summary));
}

static void put_output(json_t *object, const struct capture *out, const struct capture *errors,
		       const struct redactor *redactor, bool stored)
{
	put_stream(object, "stdout", out, stored ? redactor : NULL);
	put_stream(object, "stderr", errors, stored ? redactor : NULL);
	json_t *summary = summary_of(errors, redactor);
	/* Test runners report on stdout. */
	if (out && errors && !json_string_length(summary) &&
	    text_equal(json_get_text(object, "outcome"), "failed")) {
		json_decref(summary);
		summary = summary_of(out, redactor);
	}
	json_put(object, "stderr_summary", summary);
	json_put(object, "truncated",
		 json_boolean((out && capture_is_cut(out)) || (errors && capture_is_cut(errors))));
}

void result_put_output(json_t *object, const struct capture *out, const struct capture *errors,
		       const struct redactor *redactor)
{
	put_output(object, out, errors, redactor, false);
}

static json_t *to_json(const struct result *result, const struct redactor *redactor, bool stored)
{
	json_t *object = json_pack("{siso}", "v", RECORD_VERSION, "id", json_text(result->id));
	put_ending(object, result);
	redact_json(redactor, json_object_get(object, "reason"));
	put_output(object, result->stdout_capture, result->stderr_capture, redactor, stored);
	json_put(object, "changes",
		 result->changes ? json_deep_copy(result->changes) : json_null());

	put_report(object, result);
	json_put(object, "audit_head",
		 json_text(result->audit_head[0] ? result->audit_head : NULL));
	if (stored) {
		redact_json(redactor, json_object_get(object, "changes"));
		redact_json(redactor, json_object_get(object, "denied"));
		redact_json(redactor, json_object_get(object, "notices"));
		redact_json(redactor, json_object_get(object, "held"));
		redact_json(redactor, json_object_get(object, "metadata"));
	}
	return object;
}

json_t *result_to_json(const struct result *result, const struct redactor *redactor)
{
	return to_json(result, redactor, false);
}

static bool is_out_of_room(void)
{
	return errno == ENOSPC || errno == EDQUOT;
}

/* A run that fills the disk with files has a long list of them, which `diff` can give again. */
static int store_result(const struct run *run, const char *name, json_t *object, struct error *err)
{
	int status = json_write_file(run->dir, name, object);
	if (status < 0 && is_out_of_room()) {
		unlinkat(run->dir, "staged/" RESERVE_FILE, 0);
		status = json_write_file(run->dir, name, object);
	}
	if (status < 0 && is_out_of_room() && json_array_size(json_object_get(object, "changes"))) {
		json_put(object, "changes", json_null());
		status = json_write_file(run->dir, name, object);
	}
	return status < 0 ? fail_errno(err, "cannot write the result of run %s", run->id) : 0;
}

int result_record(struct result *result, const struct run *run, struct audit *audit,
		  struct error *err)
{
	json_t *fields = result_ending(result);
	put_report(fields, result);
	if (audit_write(audit, "run.end", fields, err) < 0)
		return -1;
	memcpy(result->audit_head, audit->head, sizeof result->audit_head);
	json_auto_t *object = to_json(result, audit->redactor, true);
	return store_result(run, RESULT_FILE, object, err);
}

static int adopt_amended(const struct run *run, struct error *err)
{
	return renameat(run->dir, AMENDED_FILE, run->dir, RESULT_FILE) < 0
		       ? fail_errno(err, "cannot write the result of run %s", run->id)
		       : 0;
}

int result_catch_up(const struct run *run, struct error *err)
{
	struct audit_check check;
	struct error damage;
	/* Whoever holds the lock is still at it. */
	if (faccessat(run->dir, AMENDED_FILE, F_OK, 0) < 0 ||
	    flock(run->dir, LOCK_EX | LOCK_NB) < 0)
		return 0;
	json_auto_t *amended = json_read_file(run->dir, AMENDED_FILE);
	if (!amended && errno != ENOENT && errno != EBADMSG)
		return fail_errno(err, "cannot read the result of run %s", run->id);
	int status = audit_verify(run, NULL, &check, &damage);
	if (status < 0 && damage.code) {
		*err = damage;
		return -1;
	}
	if (status == 0 && text_equal(json_get_text(amended, "audit_head"), check.head))
		return adopt_amended(run, err);
	unlinkat(run->dir, AMENDED_FILE, 0);
	return 0;
}

/* The result is written first, so that no full disk or kill leaves a line that it cannot name. */
static int store_with_line(const struct run *run, json_t *object, struct audit *audit,
			   const struct audit_line *line, struct error *err)
{
	if (store_result(run, AMENDED_FILE, object, err) == 0 &&
	    audit_append(audit, line, err) == 0)
		return adopt_amended(run, err);
	unlinkat(run->dir, AMENDED_FILE, 0);
	return -1;
}

int result_amend(const struct run *run, const char *event, json_t *fields, struct error *err)
{
	static const struct redactor shapes_only;
	static const char *const amended[] = { "cleanup", "outcome", "exit_code", "reason",
					       "digest",  "judge",   "cause",     "monitor" };
	json_auto_t *owned = fields;
	AUTO(audit_close) struct audit audit = NO_AUDIT;
	/* The lock lasts until the caller closes the run. */
	if (flock(run->dir, LOCK_EX) < 0)
		return fail_errno(err, "cannot lock run %s", run->id);
	if (result_catch_up(run, err) < 0)
		return -1;
	json_auto_t *object = json_read_file(run->dir, RESULT_FILE);
	if (!object)
		return fail_errno(err, "cannot read the result of run %s", run->id);
	if (audit_open(&audit, run, &shapes_only, err) < 0)
		return -1;
	AUTO(audit_line_free)
	struct audit_line line = audit_compose(&audit, event, json_incref(owned));
	/* A log that was tampered with must not be made to look whole again. */
	if (text_equal(json_get_text(object, "audit_head"), audit.head))
		json_put(object, "audit_head", json_text(line.hash));
	/* An event can have a reason of its own, which is not that of the ending. */
	array_each(key, amended)
		if (json_object_get(owned, *key) &&
		    (!text_equal(*key, "reason") || json_object_get(owned, "outcome")))
			json_put(object, *key, json_incref(json_object_get(owned, *key)));
	return store_with_line(run, object, &audit, &line, err);
}

json_t *result_without_run(enum outcome outcome, enum cause cause, const char *reason)
{
	struct result result = {
		.outcome = outcome, .cause = cause, .reason = reason, .exit_code = -1
	};
	return result_to_json(&result, &(struct redactor){ 0 });
}
