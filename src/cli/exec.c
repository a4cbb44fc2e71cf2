#include "base/file.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"
#include "client/converse.h"

static int read_steps(struct arena *arena, const char *path, struct order *order, struct error *err)
{
	json_auto_t *steps = read_json_argument(path, REQUEST_MAX_BYTES,
						"steps like [[\"make\", \"test\"]]", err);
	if (!steps)
		return -1;
	return order_take_steps(arena, steps, order, err) < 0 ? fail_within(err, "%s", path) : 0;
}

static int read_variables(const struct invocation *call, struct order *order, struct error *err)
{
	vec_each(override, &call->policy.overrides) {
		const char *text = override->value;
		if (strchr(text, '='))
			vec_push(call->arena, &order->env, text);
		else if (getenv(text))
			list_printf(call->arena, &order->env, "%s=%s", text, getenv(text));
		else
			return fail(err, "--env: %s is not set here; write --env %s=VALUE", text,
				    text);
	}
	return 0;
}

static void add_terminal(struct arena *arena, struct order *order)
{
	static const char *const names[] = { "TERM", "COLORTERM" };
	string_list given = order->env;
	order->has_terminal = true;
	order->env = (string_list){ 0 };
	array_each(name, names)
		if (getenv(*name))
			list_printf(arena, &order->env, "%s=%s", *name, getenv(*name));
	vec_extend(arena, &order->env, &given);
}

static int read_order(const struct invocation *call, struct order *order, struct error *err)
{
	const char *steps = call->values[OPTION_STEPS],
		   *timeout = call->values[OPTION_COMMAND_TIMEOUT];
	size_t capture_size;
	if (steps ? call->words.len > 1 : call->words.len < 2)
		return fail(err, "exec takes a command or --steps FILE, and one of them only");
	*order = steps ? (struct order){ 0 }
		       : order_of(call->arena, OPERATION_COMMAND, call->words.at + 1,
				  call->words.len - 1);
	order->cwd = call->values[OPTION_CWD];
	order->user = call->values[OPTION_COMMAND_USER];
	if (timeout && parse_duration(timeout, &order->timeout_ms, err) < 0)
		return fail_within(err, "--timeout");
	if (read_capture_size(call, REQUEST_MAX_CAPTURE, &capture_size, err) < 0 ||
	    read_variables(call, order, err) < 0)
		return -1;
	order->capture_size = (uint32_t)capture_size;
	if (call->values[OPTION_TTY] && (steps || capture_size))
		return fail(err,
			    "--tty is for a person at one command, so it has no --steps or --json");
	if (call->values[OPTION_TTY])
		add_terminal(call->arena, order);
	return steps ? read_steps(call->arena, steps, order, err) : 0;
}

int open_live_run(const struct invocation *call, const char *reference, struct run *run,
		  struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	if (call->values[OPTION_PEER])
		reference =
			arena_printf(call->arena, "%s/%s", reference, call->values[OPTION_PEER]);
	return store_open(call->arena, &store, err) < 0 ? -1
							: run_find(&store, reference, run, err);
}

int command_exec(const struct invocation *call, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(call_close) struct call request = NO_CALL;
	struct order order;
	int found = open_live_run(call, call->words.at[0], &run, err);
	if (found < 0 &&
	    (call->dashes_come_first || (call->words.len == 1 && !call->values[OPTION_STEPS])))
		return fail(err, "RUN is missing: cordon exec RUN -- COMMAND...; `cordon ps` lists "
				 "the sandboxes, and `cordon run` needs none");
	if (read_order(call, &order, err) < 0 || found < 0)
		return -1;
	if (converse(&request, &run, &order, STDIN_FILENO, STDOUT_FILENO, err) < 0)
		return explain_failed_call(call->arena, &run, err);
	say_notices(request.reply);
	json_int_t not_run = json_get_int(request.reply, "steps_not_run");
	if (not_run)
		say("step %lld failed, so the %lld after it did not run",
		    (json_int_t)order.steps.len - not_run, not_run);
	if (call->values[OPTION_JSON])
		json_print(request.reply);
	if (!text_equal(json_get_text(request.reply, "outcome"), "stopped"))
		interrupt_settle((int)json_get_int(request.reply, "signal"));
	return request.status;
}

int command_shell(const struct invocation *call, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(call_close) struct call request = NO_CALL;
	struct order order =
		order_of(call->arena, OPERATION_COMMAND, (const char *[]){ "shell" }, 1);
	order.is_shell = true;
	order.cwd = call->values[OPTION_CWD];
	order.user = call->values[OPTION_COMMAND_USER];
	add_terminal(call->arena, &order);
	if (open_live_run(call, call->words.len ? call->words.at[0] : "last", &run, err) < 0)
		return -1;
	if (converse(&request, &run, &order, STDIN_FILENO, STDOUT_FILENO, err) < 0)
		return explain_failed_call(call->arena, &run, err);
	say_notices(request.reply);
	return request.status;
}
