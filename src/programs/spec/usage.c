/* The grants that recent runs of the task never used, and those that are about to end. */
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/spec/spec.h"
#include "record/result.h"

#define DAY_MS 86400000LL
enum {
	MOST_RUNS = 20,
	RECENT_DAYS = 30,
	SOON_DAYS = 14
};

struct past_run {
	const char *id, *time;
};

struct grant_use {
	bool *hosts, *services, *ports; /* one for each grant */
	bool model;
};

static bool is_of_task(const struct policy *policy, const json_t *start)
{
	const char *name = json_get_text(json_object_get(start, "task"), "name");
	if (policy->task.name)
		return text_equal(name, policy->task.name);
	return !*name && policy->file &&
	       text_equal(json_get_text(json_object_get(start, "policy"), "path"), policy->file);
}

static int newest_first(const void *left, const void *right)
{
	return strcmp(((const struct past_run *)right)->time,
		      ((const struct past_run *)left)->time);
}

static void note_event(const struct policy *policy, const json_t *event, struct grant_use *usage)
{
	const char *kind = json_get_text(event, "event");
	json_int_t port = json_get_int(event, "port");
	struct host host;
	usage->model |= text_equal(kind, "model.open");
	if (text_equal(kind, "net.open") && host_parse_text(json_get_text(event, "host"), &host))
		vec_each(entry, &policy->network.allow)
			usage->hosts[entry - policy->network.allow.at] |=
				net_entry_covers(entry, &host, (uint16_t)port);
	vec_each(service, &policy->services)
		usage->services[service - policy->services.at] |=
			text_equal(kind, "service.open") &&
			text_equal(json_get_text(event, "service"), service->name);
	vec_each(published, &policy->network.publish)
		usage->ports[published - policy->network.publish.at] |=
			text_equal(kind, "net.publish") && port == published->outside;
}

static void read_run(const struct spec *spec, const char *id, struct grant_use *usage)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(audit_reader_close) struct audit_reader reader = { 0 };
	struct error ignored;
	if (run_open(spec->store, id, &run) < 0 || audit_reader_open(&reader, &run, &ignored) < 0)
		return;
	while (audit_reader_next(&reader)) {
		json_auto_t *event =
			json_parse((struct slice){ (const uint8_t *)reader.line, reader.len });
		note_event(spec->policy, event, usage);
	}
}

/* Returns how many it has read. */
static size_t read_recent_runs(const struct spec *spec, struct grant_use *usage)
{
	struct short_text since = format_moment(wall_clock_ms() - RECENT_DAYS * DAY_MS);
	VEC(struct past_run) runs = { 0 };
	string_list ids = { 0 };
	list_folder(spec->arena, spec->store->fd, "runs", &ids);
	vec_each(id, &ids) {
		AUTO(run_close) struct run run = NO_RUN;
		json_auto_t *start =
			run_open(spec->store, *id, &run) < 0 ? NULL : audit_first_event(&run);
		json_auto_t *result = is_of_task(spec->policy, start)
					      ? json_read_file(run.dir, RESULT_FILE)
					      : NULL;
		bool has_run = !text_equal(json_get_text(result, "outcome"), "denied") ||
			       json_get_int(result, "signal");
		if (has_run && is_of_task(spec->policy, start) &&
		    json_is_object(json_object_get(start, "protections")) &&
		    strcmp(json_get_text(start, "time"), since.text) > 0)
			vec_push(spec->arena, &runs,
				 (struct past_run){
					 *id,
					 arena_strdup(spec->arena, json_get_text(start, "time")) });
	}
	vec_sort(&runs, newest_first);
	runs.len = MIN(runs.len, MOST_RUNS);
	vec_each(run, &runs)
		read_run(spec, run->id, usage);
	return runs.len;
}

static void note_grant(struct spec *spec, const struct grant *grant, const char *name,
		       bool is_unused)
{
	if (is_unused)
		json_push(json_object_get(spec->document.root, "unused"), json_text(name));
	if (grant->until && grant->until < wall_clock_ms() + SOON_DAYS * DAY_MS)
		json_push(json_object_get(spec->document.root, "expiring"),
			  json_pack("{soss}", "grant", json_text(name), "until",
				    format_moment(grant->until).text));
}

static void note_grants(struct spec *spec, const struct grant_use *usage, bool has_runs)
{
	const struct policy *policy = spec->policy;
	struct arena *arena = spec->arena;
	vec_each(mount, &policy->mounts)
		note_grant(spec, &mount->grant, arena_printf(arena, "mounts: %s", mount->path),
			   false);
	vec_each(entry, &policy->network.allow)
		note_grant(spec, &entry->grant,
			   arena_printf(arena, "network.allow: %s", entry->text),
			   has_runs && !usage->hosts[entry - policy->network.allow.at]);
	vec_each(port, &policy->network.publish)
		note_grant(
			spec, &port->grant,
			arena_printf(arena, "network.publish: %u:%u", port->outside, port->inside),
			has_runs && !usage->ports[port - policy->network.publish.at]);
	if (policy->model.provider != PROVIDER_NONE)
		note_grant(spec, &(struct grant){ 0 },
			   arena_printf(arena, "model: %s", provider_names[policy->model.provider]),
			   has_runs && !usage->model);
	vec_each(service, &policy->services) {
		note_grant(spec, &service->grant,
			   arena_printf(arena, "services: %s", service->name),
			   has_runs && !usage->services[service - policy->services.at]);
		vec_each(rule, &service->rules)
			note_grant(spec, &rule->grant,
				   arena_printf(arena, "services.%s.rules: %s", service->name,
						rule->path),
				   false);
	}
	vec_each(rule, &policy->commands.rules)
		note_grant(spec, &rule->grant,
			   arena_printf(arena, "commands.rules: %s", rule->argv.at[0]), false);
	vec_each(capability, &policy->capabilities)
		note_grant(spec, &capability->grant,
			   arena_printf(arena, "capabilities: %s", capability->name), false);
}

void spec_usage(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	struct grant_use usage = { arena_alloc(spec->arena, policy->network.allow.len + 1),
				   arena_alloc(spec->arena, policy->services.len + 1),
				   arena_alloc(spec->arena, policy->network.publish.len + 1) };
	json_t *unused = json_array(), *expiring = json_array();
	size_t count = read_recent_runs(spec, &usage);
	json_put(document->root, "recent_runs", json_integer((json_int_t)count));
	json_put(document->root, "unused", unused);
	json_put(document->root, "expiring", expiring);
	note_grants(spec, &usage, count > 0);
	document_section(document, "review", "Grants to review");
	if (!count)
		document_text(document,
			      "No run of this task from the last %d days is on record, so it is "
			      "not known which grants are unused.",
			      RECENT_DAYS);
	else
		document_text(document,
			      "The use of mounts, rules and capabilities is not counted. Of the "
			      "other grants, the %zu "
			      "latest run%s of this task %s",
			      count, count == 1 ? "" : "s",
			      json_array_size(unused) ? "never used these:" : "left none unused.");
	json_each(entry, unused)
		document_item(document, "%s", json_string_value(entry));
	document_text(document,
		      json_array_size(expiring) ? "These end within %d days:"
						: "No grant ends within %d days.",
		      SOON_DAYS);
	json_each(entry, expiring)
		document_item(document, "%s, at %s", json_get_text(entry, "grant"),
			      json_get_text(entry, "until"));
}
