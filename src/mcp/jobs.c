/* A tool call's life: begun, driven through the gateway, and answered or left pending. */
#include "admission/prompt.h"
#include "base/path.h"
#include "base/text.h"
#include "mcp/session.h"
#include "record/result.h"

enum {
	PROGRESS_MS = 5000,
	EVENTS_IN_A_TURN = 64
};

#define each_job(item, session) \
	for (struct job * (item) = (session)->jobs; (item); (item) = (item)->next)

static void forget_waiter(struct waiter *waiter)
{
	json_decref(waiter->id);
	json_decref(waiter->progress_token);
	*waiter = (struct waiter){ 0 };
}

/* Hanging up on the gateway kills what the job still runs. */
static void release_work(struct job *job)
{
	call_close(&job->call);
	buf_free(&job->input);
	buf_free(&job->content);
	buf_free(&job->image);
	capture_free(&job->output);
	capture_free(&job->errors);
	json_decref(job->arguments);
	json_decref(job->approval);
	job->arguments = job->approval = NULL;
}

static void drop(struct session *session, struct job **link)
{
	struct job *job = *link;
	*link = job->next;
	session->job_count--;
	release_work(job);
	forget_waiter(&job->waiter);
	json_decref(job->answer);
	arena_free(&job->arena);
	free(job);
}

static void fail_call(struct job *job, const struct error *err)
{
	json_auto_t *result = json_read_file(job->session->served->run->dir, RESULT_FILE);
	if (result)
		job_fail(job, "the sandbox has ended, so nothing more can be done in it: %s",
			 *json_get_text(result, "reason") ? json_get_text(result, "reason")
							  : json_get_text(result, "outcome"));
	else
		job_fail(job, "%s", err->text);
}

void job_order(struct job *job, struct order *order, void (*then)(struct job *job))
{
	struct error err;
	call_close(&job->call);
	job->then = then;
	job->input_sent = 0;
	order->has_input = job->input.len > 0;
	if (call_open(&job->call, job->session->served->run, order, &err) < 0)
		fail_call(job, &err);
}

/* The oldest result that nobody has come for makes room. */
static struct job **place_for_job(struct session *session)
{
	struct job **link = &session->jobs;
	while (*link) {
		if (session->job_count == MOST_JOBS && (*link)->answer && !(*link)->waiter.id)
			drop(session, link);
		else
			link = &(*link)->next;
	}
	return session->job_count < MOST_JOBS ? link : NULL;
}

void jobs_take(struct session *session, const struct tool *tool, json_t *arguments, json_t *id,
	       json_t *progress_token)
{
	const json_t *asked = json_object_get(arguments, "wait_seconds");
	double seconds = asked && json_number_value(asked) < LONGEST_WAIT_SECONDS
				 ? json_number_value(asked)
				 : LONGEST_WAIT_SECONDS;
	int64_t now = steady_clock_ms();
	struct job **place = NULL, *job = must_have(malloc(sizeof *job));
	*job = (struct job){ .session = session,
			     .tool = tool,
			     .arguments = json_incref(arguments),
			     .waiter = { json_incref(id), json_incref(progress_token), 0,
					 now + PROGRESS_MS, now + (int64_t)(seconds * 1000) },
			     .call = NO_CALL,
			     .output.limit = session->served->capture_size,
			     .errors.limit = session->served->capture_size };
	/* These need no place of their own, so they still work when there is none. */
	if (tool->begin == begin_wait || tool->begin == begin_cancel)
		tool->begin(job);
	else if (!(place = place_for_job(session)))
		job_fail(job,
			 "%d calls are under way, which is the most; wait for one, or cancel it",
			 MOST_JOBS);
	session->job_count++;
	if (place) {
		job->number = ++session->last_job;
		*place = job;
		return;
	}
	if (job->answer)
		rpc_answer(session, id, json_incref(job->answer));
	drop(session, &job);
}

static struct job **find_pending(struct job *asker)
{
	const char *id = json_get_text(asker->arguments, "id");
	for (struct job **link = &asker->session->jobs; *link; link = &(*link)->next)
		if (text_equal(id, job_pending_id(*link).text))
			return link;
	job_fail(asker, "no call is pending as '%.100s'; its result may have been returned already",
		 id);
	return NULL;
}

void begin_wait(struct job *job)
{
	struct job **link = find_pending(job);
	if (!link)
		return;
	if ((*link)->waiter.id) {
		job_fail(job, "another call already waits for that id");
		return;
	}
	(*link)->waiter = job->waiter;
	job->waiter = (struct waiter){ 0 };
}

void begin_cancel(struct job *job)
{
	struct job **link = find_pending(job);
	if (!link)
		return;
	if ((*link)->answer) {
		job_fail(job, "that call has ended already; `wait` returns its result");
		return;
	}
	if ((*link)->waiter.id)
		rpc_answer(job->session, (*link)->waiter.id, answer_of("cancelled", NULL, true));
	drop(job->session, link);
	job_answer(job, "cancelled", NULL, false);
}

void jobs_cancel(struct session *session, const json_t *id)
{
	for (struct job **link = &session->jobs; *link; link = &(*link)->next) {
		if (json_equal((*link)->waiter.id, id)) {
			drop(session, link);
			return;
		}
	}
}

/* Two edits that both read a file before either writes it would lose one of them. */
static bool must_queue(const struct job *job)
{
	const char *name = path_name(json_get_text(job->arguments, "path"));
	for (const struct job *older = job->session->jobs; older != job; older = older->next)
		if (job->tool->effect == TOOL_WRITES_FILE && !older->answer &&
		    older->tool->effect == TOOL_WRITES_FILE &&
		    text_equal(path_name(json_get_text(older->arguments, "path")), name))
			return true;
	return false;
}

static void note_approval(struct job *job, json_t *approval)
{
	json_decref(job->approval);
	job->approval = approval;
	job->waiter.progress_at = 0;
}

static void send_input(struct job *job)
{
	size_t left = job->input.len - job->input_sent;
	size_t part = MIN(left, CONTROL_CHUNK);
	call_send_input(&job->call, buf_text(&job->input) + job->input_sent, part);
	job->input_sent += part;
}

/* Returns whether there may be more to do at once. */
static bool drive(struct job *job)
{
	for (int count = 0; !job->answer && count < EVENTS_IN_A_TURN; count++) {
		struct slice bytes;
		struct error err;
		enum call_event event = call_next(&job->call, &bytes, &err);
		if (event == CALL_FAILED)
			fail_call(job, &err);
		else if (event == CALL_DONE)
			job->then(job);
		else if (event == CALL_STDOUT && job->take_output)
			job->take_output(job, bytes);
		else if (event == CALL_STDOUT || event == CALL_STDERR)
			capture_add(event == CALL_STDOUT ? &job->output : &job->errors,
				    (const char *)bytes.ptr, bytes.len);
		else if (event != CALL_IDLE)
			note_approval(job, event == CALL_ANSWERED ? NULL : json_parse(bytes));
		else if (job->call.wants_input)
			send_input(job);
		else
			return false;
	}
	return !job->answer;
}

static void send_progress(struct job *job, int64_t now)
{
	auto_arena struct arena arena = { 0 };
	struct waiter *waiter = &job->waiter;
	waiter->progress_at = now + PROGRESS_MS;
	if (waiter->progress_token)
		rpc_notify(job->session, "notifications/progress",
			   json_pack("{sOsIso}", "progressToken", waiter->progress_token,
				     "progress", ++waiter->progress, "message",
				     json_text(job->approval ? approval_hint(&arena, job->approval)
							     : "running")));
}

/* Returns when the job next needs attention without an event, or INT64_MAX. */
static int64_t advance(struct job *job)
{
	struct waiter *waiter = &job->waiter;
	if (!job->has_begun && !must_queue(job)) {
		job->has_begun = true;
		job->tool->begin(job);
	}
	bool has_more = job->has_begun && drive(job);
	int64_t now = steady_clock_ms();
	if (job->answer) {
		release_work(job);
	} else if (waiter->id && now >= waiter->answer_by) {
		rpc_answer(job->session, waiter->id, answer_for_pending(job));
		forget_waiter(waiter);
	} else if (waiter->id && now >= waiter->progress_at) {
		send_progress(job, now);
	}
	if (has_more || job->answer || !waiter->id)
		return has_more ? now : INT64_MAX;
	return MIN(waiter->progress_at, waiter->answer_by);
}

int jobs_advance(struct session *session)
{
	int64_t due = INT64_MAX;
	for (struct job **link = &session->jobs, *job; (job = *link);) {
		int64_t own = advance(job);
		due = MIN(own, due);
		if (job->answer && job->waiter.id) {
			rpc_answer(session, job->waiter.id, json_incref(job->answer));
			drop(session, link);
		} else {
			link = &job->next;
		}
	}
	int64_t now = steady_clock_ms();
	return due == INT64_MAX ? -1 : due <= now ? 0 : (int)(due - now);
}

size_t jobs_interest(const struct session *session, struct pollfd *events)
{
	size_t count = 0;
	each_job(job, session) events[count++] =
		(struct pollfd){ job->call.channel.fd, channel_events(&job->call.channel) };
	return count;
}

bool jobs_are_awaited(const struct session *session)
{
	each_job(job, session) if (job->waiter.id) return true;
	return false;
}

void jobs_close(struct session *session)
{
	while (session->jobs)
		drop(session, &session->jobs);
}
