#include "compose/process.h"

#include "base/text.h"

enum {
	/* Docker's. */
	USUAL_INTERVAL_MS = 30000,
	USUAL_TIMEOUT_MS = 30000,
	USUAL_RETRIES = 3,
	LONGEST_WAIT_MS = 24 * 3600 * 1000
};

static void add_configured(struct arena *arena, string_list *words, const json_t *array)
{
	string_list stored = json_strings(arena, array);
	vec_each(word, &stored)
		vec_push(arena, words, arena_strdup(arena, *word));
}

/* A stated entrypoint drops the image's command too. */
static string_list argv_of(struct arena *arena, const struct compose_service *service,
			   const json_t *config)
{
	const string_list *entrypoint = &service->entrypoint.words;
	string_list argv = { 0 };
	if (!service->entrypoint.is_stated)
		add_configured(arena, &argv, json_object_get(config, "Entrypoint"));
	else if (entrypoint->len != 1 || *entrypoint->at[0])
		vec_extend(arena, &argv, entrypoint);
	if (service->command.is_stated || service->entrypoint.is_stated)
		vec_extend(arena, &argv, &service->command.words);
	else
		add_configured(arena, &argv, json_object_get(config, "Cmd"));
	return argv;
}

static string_list ready_of(struct arena *arena, const struct compose_service *service,
			    const json_t *config)
{
	string_list test = service->health.test, ready = { 0 };
	if (!test.len)
		add_configured(arena, &test,
			       json_object_get(json_object_get(config, "Healthcheck"), "Test"));
	if (test.len < 2 || text_equal(test.at[0], "NONE") || service->runs_once)
		return ready;
	if (text_equal(test.at[0], "CMD-SHELL")) {
		add_configured(arena, &ready, json_object_get(config, "Shell"));
		if (!ready.len) {
			vec_push(arena, &ready, "/bin/sh");
			vec_push(arena, &ready, "-c");
		}
	}
	for (size_t i = 1; i < test.len; i++)
		vec_push(arena, &ready, test.at[i]);
	return ready;
}

static uint64_t setting(uint64_t stated, json_int_t configured, uint64_t usual)
{
	return MIN(stated           ? stated
		   : configured > 0 ? (uint64_t)configured
				    : usual,
		   LONGEST_WAIT_MS);
}

/* As long as Docker could take to call it unhealthy. */
static uint64_t patience_of(const struct health *stated, const json_t *image)
{
	const json_int_t ms = 1000000; /* an image counts nanoseconds */
	uint64_t round =
		setting(stated->interval, json_get_int(image, "Interval") / ms, USUAL_INTERVAL_MS) +
		setting(stated->timeout, json_get_int(image, "Timeout") / ms, USUAL_TIMEOUT_MS);
	uint64_t all =
		setting(stated->start_period, json_get_int(image, "StartPeriod") / ms, 0) +
		round * setting(stated->retries, json_get_int(image, "Retries"), USUAL_RETRIES);
	return MIN(all, LONGEST_WAIT_MS);
}

struct process process_of(struct arena *arena, const struct compose_service *service,
			  const json_t *config)
{
	return (struct process){ argv_of(arena, service, config), ready_of(arena, service, config),
				 patience_of(&service->health,
					     json_object_get(config, "Healthcheck")) };
}
