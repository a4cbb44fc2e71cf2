/* The tool run_command. */
#include "mcp/session.h"

static void on_command_done(struct job *job)
{
	answer_with_result(job, NULL);
}

static int read_order(struct job *job, struct order *order, struct error *err)
{
	json_t *argv = json_object_get(job->arguments, "argv");
	json_t *steps = json_object_get(job->arguments, "steps");
	json_auto_t *one_step = argv ? json_pack("[O]", argv) : NULL;
	const json_t *timeout = json_object_get(job->arguments, "timeout_seconds");
	if (!argv == !steps)
		return fail(err, "run_command takes argv or steps, and one of them only");
	if (order_take_steps(&job->arena, argv ? one_step : steps, order, err) < 0)
		return -1;
	order->lists_steps = steps != NULL;
	order->cwd = json_get_text(job->arguments, "cwd");
	order->timeout_ms = (uint64_t)(json_number_value(timeout) * 1000);
	if (timeout && !order->timeout_ms)
		return fail(err, "timeout_seconds must be at least 0.001");
	json_each_member(name, value, json_object_get(job->arguments, "env"))
		list_printf(&job->arena, &order->env, "%s=%s", name, json_string_value(value));
	return 0;
}

void begin_run_command(struct job *job)
{
	const json_t *input = json_object_get(job->arguments, "stdin");
	struct order order = { .kind = OPERATION_COMMAND };
	struct error err;
	if (read_order(job, &order, &err) < 0) {
		job_fail(job, "%s", err.text);
		return;
	}
	if (input)
		buf_add(&job->input, json_string_value(input), json_string_length(input));
	job_order(job, &order, on_command_done);
}
