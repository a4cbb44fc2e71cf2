#include "admission/alerts.h"

#include <sys/wait.h>

#include "base/units.h"

enum {
	BURST = 5,
	INTERVAL_MS = 10000,
	TIMEOUT_MS = 5000
};

/* Returns a free place in running, or NULL. */
static pid_t *reap(struct alerts *alerts, size_t *still_running)
{
	pid_t *free_place = NULL;
	*still_running = 0;
	array_each(pid, alerts->running) {
		int status = 0;
		if (*pid && waitpid(*pid, &status, WNOHANG) != 0)
			*pid = 0;
		alerts->failed += status != 0;
		*still_running += *pid != 0;
		free_place = *pid ? free_place : pid;
	}
	return free_place;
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

void alerts_fire(struct alerts *alerts, const struct audit *audit, bool is_urgent)
{
	size_t running;
	if (!alerts->command.program)
		return;
	pid_t *place = reap(alerts, &running);
	if (!is_urgent && (running + 2 >= ALERTS_AT_ONCE || !spend_credit(alerts))) {
		alerts->suppressed++;
		return;
	}

	json_auto_t *event = json_deep_copy(audit->last_event);
	json_put(event, "suppressed", json_integer(alerts->suppressed));

	alerts->suppressed = 0;
	pid_t pid = place ? host_program_start(&alerts->command, event) : -1;
	if (pid < 0)
		alerts->failed++;
	else
		*place = pid;
}

const char *alerts_finish(struct arena *arena, struct alerts *alerts)
{
	size_t running;
	int64_t end = steady_clock_ms() + TIMEOUT_MS;
	for (reap(alerts, &running); running && steady_clock_ms() < end; reap(alerts, &running))
		usleep(2000);
	if (alerts->failed)
		return arena_printf(arena, "alerts.command failed for %zu of the alerts",
				    alerts->failed);
	return running ? "alerts.command has not ended yet, and is left running" : NULL;
}
