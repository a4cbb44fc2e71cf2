#include "admission/approvals.h"

#include <pwd.h>
#include <signal.h>
#include <sodium.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"

struct approval {
	json_t *shown; /* NULL for a free place */
	char id[APPROVAL_RUN_PART + sizeof "-01234567"];
	int64_t deadline;
	pid_t decider; /* approvals.command, or 0 */
	int decider_fd;
	bool is_announced;
	const struct decision *decision;
	void (*answered)(void *owner, const char *denial);
	void *owner;
};

#define each_approval(item, approvals) \
	for (struct approval * (item) = (approvals)->places; \
	     (item) && (item) < (approvals)->places + APPROVALS_AT_ONCE; (item)++) \
		if ((item)->shown)

json_t *approval_details(const string_list *argv, const char *cwd, const string_list *env)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf line = { 0 };
	vec_each(word, argv)
		buf_printf(&line, "%s%s", line.len ? " " : "", approval_word(&arena, *word));
	return json_pack("{sosososo}", "argv", json_texts(argv->at, argv->len), "command",
			 json_text(line.data), "cwd", json_text(cwd), "env",
			 json_texts(env->at, env->len));
}

static json_t *describe(const struct approvals *approvals, const struct question *question,
			const char *id)
{
	const struct context *context = approvals->context;
	const struct decision *decision = question->decision;
	const struct required_capability *first = decision->required.at;
	int64_t now = wall_clock_ms(), timeout = (int64_t)context->policy->approvals.timeout.value;
	json_t *shown = json_pack(
		"{sssssososososo}", "id", id, "run", context->run.id, "capability",
		json_text(first ? first->capability : ""), "target",
		json_text(first ? first->target : ""), "amount",
		json_text(first && first->has_amount ? decimal_format(first->amount).text : NULL),
		"demands", decision_required_to_json(decision), "reason", json_text(decision->why));
	json_object_update(must_have(shown), question->details);
	json_put(shown, "program", json_text(decision->program));
	json_put(shown, "scripts", json_texts(decision->scripts.at, decision->scripts.len));
	json_put(shown, "delegated", json_boolean(approvals->command.program));
	json_put(shown, "asked", json_text(format_moment(now).text));
	json_put(shown, "expires", json_text(format_moment(now + timeout).text));
	return shown;
}

/* The person sees everything. The log gets the words, which it can redact, and no values. */
static bool record_question(struct approvals *approvals, const json_t *shown)
{
	json_t *fields = json_deep_copy(shown);
	json_object_del(fields, "command");
	json_object_del(fields, "body");
	json_object_del(fields, "commits");
	json_each(variable, json_object_get(fields, "env")) {
		json_auto_t *name = json_stringn(json_string_value(variable),
						 strcspn(json_string_value(variable), "="));
		json_string_set(variable, json_string_value(name));
	}
	return context_record(approvals->context, "approval.ask", fields);
}

static void end_decider(struct approval *approval)
{
	if (approval->decider > 0) {
		kill(-approval->decider, SIGKILL);
		waitpid(approval->decider, NULL, 0);
	}
	close_fd(&approval->decider_fd);
}

/* Frees the place, and returns whether the answer is on record. */
static bool record_answer(struct approvals *approvals, struct approval *approval,
			  enum answer answer, const char *by, const struct ucred *who)
{
	const struct passwd *user = who ? getpwuid(who->uid) : NULL;
	json_t *fields =
		json_pack("{sssbsssososo}", "id", approval->id, "approved", answer >= ANSWER_ONCE,
			  "by", by, "uid", who ? json_integer(who->uid) : json_null(), "user",
			  json_text(user ? user->pw_name : NULL), "pid",
			  who ? json_integer(who->pid) : json_null());
	if (answer != ANSWER_DENY && answer != ANSWER_ONCE)
		json_put(fields, "for", json_text(answer_names[MAX(answer, ANSWER_FOR_RUN)]));
	end_decider(approval);
	if (approvals->prompted == approval) {
		prompt_withdraw(&approvals->prompt);
		approvals->prompted = NULL;
	}
	json_decref(approval->shown);
	approval->shown = NULL;
	return context_record(approvals->context, "approval.answer", fields);
}

static void settle(struct approvals *approvals, struct approval *approval, const char *denial,
		   const char *by, const struct ucred *who)
{
	if (!record_answer(approvals, approval, denial ? ANSWER_DENY : ANSWER_ONCE, by, who))
		denial = UNRECORDED;
	approval->answered(approval->owner, denial);
}

static struct approval *free_place(struct approvals *approvals)
{
	if (!approvals->places)
		approvals->places = arena_alloc(approvals->context->arena,
						APPROVALS_AT_ONCE * sizeof *approvals->places);
	for (size_t i = 0; i < APPROVALS_AT_ONCE; i++)
		if (!approvals->places[i].shown)
			return &approvals->places[i];
	return NULL;
}

static const char *key_of(struct arena *arena, const struct required_capability *required)
{
	return arena_printf(arena, "%s %s", required->capability, required->target);
}

static bool is_listed(const string_list *keys, const struct decision *decision)
{
	auto_arena struct arena arena = { 0 };
	return keys->len && !vec_any(required, &decision->required,
				     required->verdict == VERDICT_ASK &&
					     !list_has(keys, key_of(&arena, required)));
}

bool approvals_cover(const struct approvals *approvals, const struct decision *decision)
{
	return is_listed(&approvals->allowed, decision);
}

static int open_question(struct approvals *approvals, const struct question *question,
			 struct approval *approval, struct error *err)
{
	const struct context *context = approvals->context;
	const struct approval_policy *policy = &context->policy->approvals;
	if (!policy->enabled)
		return fail(err, "it needs approval, and approvals.enabled is false");
	if (is_listed(&approvals->denied, question->decision))
		return fail(err, "the operator has denied it for this run");
	if (approvals->is_closed)
		return fail(err, "it needs approval, and the sandbox is ending");
	if (!approval)
		return fail(err, "it needs approval, and %d requests already wait for one",
			    APPROVALS_AT_ONCE);
	*approval =
		(struct approval){ .deadline = steady_clock_ms() + (int64_t)policy->timeout.value,
				   .decider_fd = -1,
				   .decision = question->decision,
				   .answered = question->answered,
				   .owner = question->owner };
	snprintf(approval->id, sizeof approval->id, "%.*s-%08x", APPROVAL_RUN_PART, context->run.id,
		 randombytes_random());
	json_auto_t *shown = describe(approvals, question, approval->id);
	if (!record_question(approvals, shown))
		return fail(err, UNRECORDED);
	approval->shown = json_incref(shown);
	if (approvals->command.program &&
	    ((approval->decider = host_program_start(&approvals->command, shown)) < 0 ||
	     (approval->decider_fd = pidfd_open(approval->decider, 0)) < 0)) {
		record_answer(approvals, approval, ANSWER_DENY, "approvals.command", NULL);
		return fail(err, "it needs approval, and approvals.command cannot be started");
	}
	return 0;
}

const json_t *approvals_ask(struct approvals *approvals, const struct question *question,
			    struct error *err)
{
	struct approval *approval = free_place(approvals);
	return open_question(approvals, question, approval, err) < 0 || !approval ? NULL
										  : approval->shown;
}

/* Makes an answer hold for more than its one question. */
static int keep_answer(struct approvals *approvals, const struct decision *decision,
		       enum answer answer, const struct ucred *who, struct error *err)
{
	struct arena *arena = approvals->context->arena;
	bool is_host = decision->required.len &&
		       text_equal(decision->required.at[0].capability, CAPABILITY_UNKNOWN_HOST);
	if (answer == ANSWER_DENY || answer == ANSWER_ONCE)
		return 0;
	if (is_host && answer != ANSWER_DENY_FOR_RUN)
		return approvals->grant_host(approvals->user, decision->required.at[0].target,
					     answer, who, err);
	if (answer == ANSWER_FOR_PROJECT)
		return fail(err, "only a host can be allowed for a project; use --for run");
	vec_each(required, &decision->required)
		if (required->verdict == VERDICT_ASK)
			vec_push(arena,
				 answer == ANSWER_FOR_RUN ? &approvals->allowed
							  : &approvals->denied,
				 key_of(arena, required));
	return 0;
}

int approvals_answer(struct approvals *approvals, const char *id, enum answer answer,
		     const char *by, const struct ucred *who, struct error *err)
{
	each_approval(approval, approvals) {
		if (!text_equal(approval->id, id) || steady_clock_ms() >= approval->deadline)
			continue;
		if (keep_answer(approvals, approval->decision, answer, who, err) < 0)
			return -1;
		bool is_recorded = record_answer(approvals, approval, answer, by, who);
		approval->answered(approval->owner, !is_recorded ? UNRECORDED
						    : answer < ANSWER_ONCE
							    ? "the operator denied it"
							    : NULL);
		return 0;
	}
	return fail(err, "nothing waits as '%s'; it may have been answered, or have run out", id);
}

const json_t *approvals_oldest(const struct approvals *approvals)
{
	const struct approval *oldest = NULL;
	each_approval(approval, approvals) {
		if (!approval->decider && (!oldest || approval->deadline < oldest->deadline))
			oldest = approval;
	}
	return oldest ? oldest->shown : NULL;
}

void approvals_withdraw(struct approvals *approvals, const void *owner)
{
	each_approval(approval, approvals) {
		if (approval->owner == owner)
			record_answer(approvals, approval, ANSWER_DENY, "withdrawn", NULL);
	}
}

json_t *approvals_to_json(const struct approvals *approvals)
{
	json_t *list = json_array();
	each_approval(approval, approvals) {
		json_push(list, json_incref(approval->shown));
	}
	return list;
}

void approvals_watch(struct approvals *approvals, struct loop *loop)
{
	loop_watch(loop, (struct watcher){ approvals->prompt.terminal, POLLIN });
	each_approval(approval, approvals) {
		loop_watch(loop, (struct watcher){ approval->decider_fd, POLLIN });
		loop_wake_at(loop, approval->deadline);
	}
}

/* One question is on the terminal at a time. The others wait their turn, in silence. */
static void announce(struct approvals *approvals, struct approval *approval)
{
	auto_arena struct arena arena = { 0 };
	if (approval->is_announced || approvals->prompted ||
	    (approvals->has_dialog && approvals->is_terminal_taken))
		return;
	approval->is_announced = true;
	if (!approval->decider && !approvals->is_terminal_taken &&
	    prompt_open(&approvals->prompt, approval->shown))
		approvals->prompted = approval;
	else if (!approval->decider)
		approvals->say(approvals->user, approval_hint(&arena, approval->shown));
}

static void handle_terminal(struct approvals *approvals)
{
	struct approval *approval = approvals->prompted;
	enum prompt_answer answer = prompt_read(&approvals->prompt);
	if (approvals->prompt.terminal < 0)
		approvals->prompted = NULL;
	if (answer != PROMPT_NONE)
		approvals_answer(approvals, approval->id,
				 answer == PROMPT_YES ? ANSWER_ONCE : ANSWER_DENY, "terminal",
				 &(struct ucred){ getpid(), getuid() }, &(struct error){ 0 });
}

static void handle_decider(struct approvals *approvals, struct approval *approval)
{
	struct ucred who = { approval->decider, getuid() };
	int status;
	if (waitpid(approval->decider, &status, WNOHANG) <= 0)
		return;
	approval->decider = 0;
	settle(approvals, approval, status ? "approvals.command denied it" : NULL,
	       "approvals.command", &who);
}

void approvals_tick(struct approvals *approvals, struct loop *loop)
{
	auto_arena struct arena arena = { 0 };
	uint64_t timeout = approvals->context->policy->approvals.timeout.value;

	if (approvals->prompted)
		handle_terminal(approvals);
	each_approval(approval, approvals) {
		if (loop->now >= approval->deadline)
			settle(approvals, approval,
			       arena_printf(&arena,
					    "nobody approved it within %s (approvals.timeout)",
					    format_duration(timeout).text),
			       "timeout", NULL);
		else if (approvals_cover(approvals, approval->decision))
			settle(approvals, approval, NULL, "earlier-answer", NULL);
		else if (approval->decider)
			handle_decider(approvals, approval);
	}
	each_approval(approval, approvals) {
		announce(approvals, approval);
	}
}

void approvals_close(struct approvals *approvals)
{
	approvals->is_closed = true;
	each_approval(approval, approvals) {
		settle(approvals, approval, "the sandbox ended before anybody approved it", "end",
		       NULL);
	}
}
