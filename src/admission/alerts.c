#include "admission/alerts.h"

#include <sys/wait.h>

#include "base/units.h"

enum {
	BURST = 5,
	INTERVAL_MS = 10000,
	KEPT_FOR_URGENT = 2
};

size_t alerts_reap(struct alerts *alerts)
{
	size_t running = 0;
	array_each(pid, alerts->running) {
		int status = 0;
		if (*pid && waitpid(*pid, &status, WNOHANG) != 0)
			*pid = 0;
		alerts->failed += status != 0;
		running += *pid != 0;
	}
	return running;
}

static bool spend_credit(struct alerts *alerts)
{
	int64_t now = steady_clock_ms(), oldest = now - (int64_t)BURST * INTERVAL_MS;
	if (!alerts->credit_from || alerts->credit_from < oldest)
		alerts->credit_from = oldest;
	if (now - alerts->credit_from < INTERVAL_MS)
		return false;
	alerts->credit_from += INTERVAL_MS;
	return true;
}

void alerts_record(struct alerts *alerts, const char *event, json_t *fields, bool is_urgent)
{
	if (!context_record(alerts->context, event, fields) || !alerts->command.program)
		return;
	size_t running = alerts_reap(alerts);
	if (!is_urgent && (running + KEPT_FOR_URGENT >= ALERTS_AT_ONCE || !spend_credit(alerts))) {
		alerts->suppressed++;
		return;
	}
	json_auto_t *input = json_deep_copy(alerts->context->audit.last_event);
	json_put(input, "suppressed", json_integer(alerts->suppressed));
	alerts->suppressed = 0;
	pid_t pid = running < ALERTS_AT_ONCE ? host_program_start(&alerts->command, input) : -1;
	pid_t *place = alerts->running;
	if (pid < 0) {
		alerts->failed++;
		return;
	}
	while (*place)
		place++;
	*place = pid;
}

void alerts_finish(struct alerts *alerts)
{
	struct context *context = alerts->context;
	size_t running = alerts_reap(alerts);
	if (alerts->failed)
		context_add_notice(context,
				   arena_printf(context->arena,
						"alerts.command failed for %zu of the alerts",
						alerts->failed));
	else if (running)
		context_add_notice(context,
				   "alerts.command has not ended yet, and is left running");
}
