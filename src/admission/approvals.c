#include "admission/approvals.h"

#include <pwd.h>
#include <signal.h>
#include <sodium.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "sandbox/sandbox.h"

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

static json_t *describe(const struct sandbox *sandbox, const struct question *question)
{
	const struct decision *decision = question->decision;
	int64_t now = wall_clock_ms(),
		timeout = (int64_t)sandbox->spec->policy->approvals.timeout.value;
	json_t *required = decision_required_to_json(decision),
	       *first = json_array_get(required, 0);
	json_t *shown = json_pack(
		"{sosssssssOsoso}", "id",
		json_sprintf("%.*s-%08x", APPROVAL_RUN_PART, sandbox->run.id, randombytes_random()),
		"run", sandbox->run.id, "capability", json_get_text(first, "capability"), "target",
		json_get_text(first, "target"), "amount",
		json_object_get(first, "amount") ? json_object_get(first, "amount") : json_null(),
		"demands", required, "reason", json_text(decision->why));
	json_object_update(must_have(shown), question->details);
	json_put(shown, "program", json_text(decision->program));
	json_put(shown, "scripts", json_texts(decision->scripts.at, decision->scripts.len));
	json_put(shown, "delegated", json_boolean(sandbox->gateway.approvals.command.program));
	json_put(shown, "asked", json_text(format_moment(now).text));
	json_put(shown, "expires", json_text(format_moment(now + timeout).text));
	return shown;
}

/* The person sees everything. The log gets the words, which it can redact, and no values. */
static bool record_question(struct sandbox *sandbox, const json_t *shown)
{
	json_t *fields = json_deep_copy(shown), *variable;
	size_t index;
	json_object_del(fields, "command");
	json_object_del(fields, "body");
	json_array_foreach(json_object_get(fields, "env"), index, variable) {
		json_auto_t *name = json_stringn(json_string_value(variable),
						 strcspn(json_string_value(variable), "="));
		json_string_set(variable, json_string_value(name));
	}
	return sandbox_record(sandbox, "approval.ask", fields);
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
static bool record_answer(struct sandbox *sandbox, struct approval *approval, bool approves,
			  const char *by, const struct ucred *who)
{
	struct approvals *approvals = &sandbox->gateway.approvals;
	const struct passwd *user = who ? getpwuid(who->uid) : NULL;
	json_t *fields =
		json_pack("{sssbsssososo}", "id", json_get_text(approval->shown, "id"), "approved",
			  approves, "by", by, "uid", who ? json_integer(who->uid) : json_null(),
			  "user", json_text(user ? user->pw_name : NULL), "pid",
			  who ? json_integer(who->pid) : json_null());
	end_decider(approval);
	if (approvals->prompted == approval) {
		prompt_withdraw(&approvals->prompt);
		approvals->prompted = NULL;
	}
	json_decref(approval->shown);
	approval->shown = NULL;
	return sandbox_record(sandbox, "approval.answer", fields);
}

static void settle(struct sandbox *sandbox, struct approval *approval, const char *refusal,
		   const char *by, const struct ucred *who)
{
	if (!record_answer(sandbox, approval, !refusal, by, who))
		refusal = "the audit log cannot take another record";
	approval->settled(sandbox, approval->owner, refusal);
}

static struct approval *free_place(struct sandbox *sandbox)
{
	struct approvals *approvals = &sandbox->gateway.approvals;
	if (!approvals->places)
		approvals->places =
			arena_alloc(sandbox->arena, APPROVALS_AT_ONCE * sizeof *approvals->places);
	for (size_t i = 0; i < APPROVALS_AT_ONCE; i++)
		if (!approvals->places[i].shown)
			return &approvals->places[i];
	return NULL;
}

static int open_question(struct sandbox *sandbox, const struct question *question,
			 struct approval *approval, struct error *err)
{
	const struct approval_policy *policy = &sandbox->spec->policy->approvals;
	const struct approvals *approvals = &sandbox->gateway.approvals;
	if (!policy->enabled)
		return fail(err, "it needs approval, and approvals.enabled is false");
	if (approvals->is_closed)
		return fail(err, "it needs approval, and the sandbox is ending");
	if (!approval)
		return fail(err, "it needs approval, and %d requests already wait for one",
			    APPROVALS_AT_ONCE);
	json_auto_t *shown = describe(sandbox, question);
	if (!record_question(sandbox, shown))
		return fail(err, "the audit log cannot take another record");
	*approval = (struct approval){ json_incref(shown),
				       steady_clock_ms() + (int64_t)policy->timeout.value,
				       .decider_fd = -1, .settled = question->settled,
				       .owner = question->owner };
	if (approvals->command.program &&
	    ((approval->decider = host_program_start(&approvals->command, shown)) < 0 ||
	     (approval->decider_fd = pidfd_open(approval->decider, 0)) < 0)) {
		record_answer(sandbox, approval, false, "approvals.command", NULL);
		return fail(err, "it needs approval, and approvals.command cannot be started");
	}
	return 0;
}

const json_t *approvals_ask(struct sandbox *sandbox, struct question question, struct error *err)
{
	struct approval *approval = free_place(sandbox);
	int status = open_question(sandbox, &question, approval, err);
	json_decref(question.details);
	return status < 0 || !approval ? NULL : approval->shown;
}

bool approvals_answer(struct sandbox *sandbox, const char *id, bool approves, const char *by,
		      const struct ucred *who)
{
	each_approval(approval, &sandbox->gateway.approvals) {
		if (!text_equal(json_get_text(approval->shown, "id"), id) ||
		    steady_clock_ms() >= approval->deadline)
			continue;
		settle(sandbox, approval, approves ? NULL : "the operator denied it", by, who);
		return true;
	}
	return false;
}

void approvals_withdraw(struct sandbox *sandbox, const void *owner)
{
	each_approval(approval, &sandbox->gateway.approvals) {
		if (approval->owner == owner)
			record_answer(sandbox, approval, false, "withdrawn", NULL);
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

size_t approvals_interest(const struct approvals *approvals, struct pollfd *events)
{
	size_t count = 0;
	if (approvals->prompt.terminal >= 0)
		events[count++] = (struct pollfd){ approvals->prompt.terminal, POLLIN };
	each_approval(approval, approvals) {
		events[count++] = (struct pollfd){ approval->decider_fd, POLLIN };
	}
	return count;
}

static bool workload_has_terminal(const struct sandbox *sandbox)
{
	return !sandbox->spec->is_gateway && sandbox->command_sent &&
	       (sandbox->console.terminal_fds || isatty(STDIN_FILENO));
}

/* One question is on the terminal at a time. The others wait their turn, in silence. */
static void announce(struct sandbox *sandbox, struct approval *approval)
{
	auto_arena struct arena arena = { 0 };
	struct approvals *approvals = &sandbox->gateway.approvals;
	if (approval->is_announced || approvals->prompted)
		return;
	approval->is_announced = true;
	if (!approval->decider && !workload_has_terminal(sandbox) &&
	    prompt_open(&approvals->prompt, approval->shown))
		approvals->prompted = approval;
	else if (!approval->decider)
		console_say(&sandbox->console, approval_hint(&arena, approval->shown), true);
}

static void handle_terminal(struct sandbox *sandbox)
{
	struct approvals *approvals = &sandbox->gateway.approvals;
	struct approval *approval = approvals->prompted;
	enum prompt_answer answer = prompt_read(&approvals->prompt);
	if (approvals->prompt.terminal < 0)
		approvals->prompted = NULL;
	if (answer != PROMPT_NONE)
		approvals_answer(sandbox, json_get_text(approval->shown, "id"),
				 answer == PROMPT_YES, "terminal",
				 &(struct ucred){ getpid(), getuid() });
}

static void handle_decider(struct sandbox *sandbox, struct approval *approval)
{
	struct ucred who = { approval->decider, getuid() };
	int status;
	if (waitpid(approval->decider, &status, WNOHANG) <= 0)
		return;
	approval->decider = 0;
	settle(sandbox, approval, status ? "approvals.command denied it" : NULL,
	       "approvals.command", &who);
}

int64_t approvals_serve(struct sandbox *sandbox, int64_t now)
{
	auto_arena struct arena arena = { 0 };
	struct approvals *approvals = &sandbox->gateway.approvals;
	uint64_t timeout = sandbox->spec->policy->approvals.timeout.value;
	int64_t due = 0;
	if (approvals->prompted)
		handle_terminal(sandbox);
	each_approval(approval, approvals) {
		if (now >= approval->deadline)
			settle(sandbox, approval,
			       arena_printf(&arena,
					    "nobody approved it within %s (approvals.timeout)",
					    format_duration(timeout).text),
			       "timeout", NULL);
		else if (approval->decider)
			handle_decider(sandbox, approval);
	}
	each_approval(approval, approvals) {
		announce(sandbox, approval);
		due = !due || approval->deadline < due ? approval->deadline : due;
	}
	return due;
}

void approvals_close(struct sandbox *sandbox)
{
	sandbox->gateway.approvals.is_closed = true;
	each_approval(approval, &sandbox->gateway.approvals) {
		settle(sandbox, approval, "the sandbox ended before anybody approved it", "end",
		       NULL);
	}
}
