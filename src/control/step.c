#include "base/text.h"
#include "control/request.h"
#include "record/variables.h"
#include "rules/evaluate.h"
#include "workspace/environment.h"

static const char *const operation_names[OPERATION_COUNT] = { "exec",  "read",     "write",
							      "list",  "copy-out", "copy-in",
							      "commit" };

static struct decision decide_alone(struct arena *arena, struct required_capability required)
{
	struct decision decision = { 0 };
	decision_add(arena, &decision, required);
	return decision;
}

static struct decision deny(struct request *request, const char *capability, const char *target,
			    const char *why)
{
	return decide_alone(&request->arena,
			    (struct required_capability){ capability, target,
							  .verdict = VERDICT_DENY, .why = why });
}

static struct decision evaluate_file_operation(struct request *request, const char *place)
{
	const struct gateway *gateway = request->gateway;
	struct arena *arena = &request->arena;
	uint32_t operation = request->order.kind;
	vec_push(arena, &request->step.spawn.argv, place);
	if (request_words(request)->len > 1)
		vec_push(arena, &request->step.spawn.argv, request_words(request)->at[1]);
	if (operation == OPERATION_READ || operation == OPERATION_PACK)
		return evaluate_read(arena, gateway->context->policy, &gateway->workspace->inside,
				     place);
	if (operation == OPERATION_LIST || !gateway->asks_writes)
		return (struct decision){ VERDICT_ALLOW, .why = "" };
	return decide_alone(arena, (struct required_capability){
					   "write", place, .verdict = VERDICT_ASK,
					   .why = "in set-up, writing a file needs approval too" });
}

/* Whoever can ask for it can approve anything, too. */
static struct decision evaluate_shell(struct request *request)
{
	struct spawn *spawn = &request->step.spawn;
	if (request->gateway->context->policy->setup.is_running)
		return deny(request, CAPABILITY_COMMAND, "shell",
			    "an image lists each step that made it, so use `cordon exec`");
	spawn->program = "/bin/sh";
	vec_each(variable, &spawn->env)
		if (text_starts(*variable, "SHELL=/"))
			spawn->program = *variable + strlen("SHELL=");
	spawn->argv = (string_list){ 0 };
	vec_push(&request->arena, &spawn->argv, spawn->program);
	return (struct decision){ VERDICT_ALLOW, .why = "", .program = spawn->program };
}

static struct decision evaluate_step_command(struct request *request, const char *place)
{
	const struct gateway *gateway = request->gateway;
	struct arena *arena = &request->arena;
	struct spawn *spawn = &request->step.spawn;
	spawn->argv = *request_words(request);
	/* The sandbox's own home is not another user's. */
	vec_each(variable, gateway->env)
		if (!spawn->user || text_equal(spawn->user, gateway->workspace->plan.login) ||
		    !text_equal(*variable, "HOME=" SANDBOX_HOME))
			vec_push(arena, &spawn->env, *variable);
	environment_put(arena, &spawn->env, arena_printf(arena, "PWD=%s", place));
	vec_each(variable, &request->order.env)
		environment_put(arena, &spawn->env, *variable);
	spawn->terminal_fds = request->order.has_terminal
				      ? 1 << STDIN_FILENO | 1 << STDOUT_FILENO | 1 << STDERR_FILENO
				      : 0;
	spawn->rows = request->order.rows;
	spawn->columns = request->order.columns;
	spawn->modes = request->order.modes;
	if (request->order.is_shell)
		return evaluate_shell(request);
	struct decision decision =
		evaluate_command(arena, gateway->context->policy, &gateway->workspace->inside,
				 &(struct command_line){ .argv = spawn->argv,
							 .cwd = place,
							 .env = spawn->env,
							 .added_env = request->order.env,
							 .is_gateway = true });
	spawn->program = decision.program;
	return decision;
}

/* Only the operator can ask for it, and the image stays in the operator's store. */
static struct decision evaluate_commit(struct request *request)
{
	const struct policy *policy = request->gateway->context->policy;
	request->step.action.place = "/";
	request->step.spawn =
		(struct spawn){ OPERATION_COMMIT, .cwd = "/", .argv = *request_words(request),
				.env = policy_secrets(&request->arena, policy) };
	return policy->image.writable
		       ? (struct decision){ VERDICT_ALLOW, .why = "" }
		       : deny(request, "path", "/",
			      "its root is read-only, so it is the image still; start the sandbox "
			      "with --writable-root");
}

/* Also fills in the step's place and spawn, from the sandbox's files as they are now. */
struct decision step_evaluate(void *user)
{
	struct request *request = user;
	struct arena *arena = &request->arena;
	struct workspace *workspace = request->gateway->workspace;
	const struct plan *plan = &workspace->plan;
	const char *login = *request->order.user ? request->order.user : plan->login;
	if (request->order.kind == OPERATION_COMMIT)
		return evaluate_commit(request);
	workspace_catch_up(workspace);
	const char *top = environment_top(arena, plan), *home = environment_home(arena, plan);
	const char *named =
		request_is_command(request) ? request->order.cwd : request_words(request)->at[0];
	if (text_equal(named, "~") || text_starts(named, "~/"))
		named = arena_printf(arena, "%s%s", home ? home : plan->account.home, named + 1);
	const char *place = *named || !text_equal(top, plan->policy->workspace.at) ||
					    plan->policy->image.writable
				    ? inside_resolve(arena, &workspace->inside, top, named)
				    : top;
	request->step.action.place = place;
	request->step.spawn = (struct spawn){ request->order.kind, .cwd = place,
					      .user = plan->policy->image.writable ? login : NULL };
	if (!plan->policy->image.writable && !text_equal(login, plan->login))
		return deny(
			request, "user", login,
			arena_printf(
				arena,
				"this sandbox has only the user %s; others need --writable-root",
				plan->login));
	if (place && (!*named || workspace_has_in_scope(workspace, arena, place)))
		return request_is_command(request) ? evaluate_step_command(request, place)
						   : evaluate_file_operation(request, place);
	return deny(request, "path", place ? place : named,
		    place ? arena_printf(arena, "%s is outside the workspace and the scratch space",
					 place)
			  : arena_printf(arena, "%s cannot be followed to its end", named));
}

json_t *step_question(void *user)
{
	const struct request *request = user;
	const char *place = request->step.action.place;
	json_t *details =
		request_is_command(request)
			? approval_details(request_words(request), place, &request->order.env)
			: json_pack("{ssso}", "operation", operation_names[request->order.kind],
				    "path", json_text(place));
	if (*request->order.user)
		json_put(details, "user", json_text(request->order.user));
	json_put(details, "stdin", json_boolean(request->order.has_input));
	json_put(details, "request", json_integer(request->number));
	return details;
}

json_t *step_describe(const struct request *request)
{
	const struct action *action = &request->step.action;
	const string_list *words = request_words(request);
	json_t *fields = json_pack("{sI}", "request", request->number);
	if (request_is_command(request)) {
		json_t *names = json_array();
		vec_each(variable, &request->order.env) {
			auto_free char *name =
				must_have(strndup(*variable, strcspn(*variable, "=")));
			json_push(names, json_text(name));
		}
		json_put(fields, "step", json_integer((json_int_t)request->step_index + 1));
		json_put(fields, "argv", json_texts(words->at, words->len));
		json_put(fields, "program", json_text(action->decision.program));
		json_put(fields, "cwd", json_text(action->place));
		json_put(fields, "env", names);
		if (request->order.has_terminal)
			json_put(fields, "terminal",
				 json_text(request->order.is_shell ? "shell" : "command"));
	} else {
		json_put(fields, "operation", json_text(operation_names[request->order.kind]));
		json_put(fields, "path", json_text(action->place ? action->place : words->at[0]));
	}
	if (*request->order.user)
		json_put(fields, "user", json_text(request->order.user));
	json_put(fields, "caller", json_integer(request->who.pid));
	return fields;
}
