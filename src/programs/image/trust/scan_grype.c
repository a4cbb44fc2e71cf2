#include "base/text.h"
#include "programs/image/trust/scanner.h"

#define REMEDY "run `grype db update`, or `grype db import FILE`"

static struct tool grype(const struct scan *scan)
{
	/* The database's age is for image.max_scan_age to judge. */
	static const char *const settings[] = { "GRYPE_CHECK_FOR_APP_UPDATE=false",
						"GRYPE_DB_AUTO_UPDATE=false",
						"GRYPE_DB_VALIDATE_AGE=false",
						"GRYPE_EXTERNAL_SOURCES_ENABLE=false" };
	struct tool tool = scan_tool(scan);
	array_each(setting, settings)
		vec_push(scan->arena, &tool.env, *setting);
	list_printf(scan->arena, &tool.env, "GRYPE_DB_CACHE_DIR=%s",
		    scan_cache(scan, "GRYPE_DB_CACHE_DIR", "grype/db"));
	tool_add(scan->arena, &tool, "grype", "--config", SCAN_SETTINGS);
	return tool;
}

/* grype calls an empty database valid, and finds nothing with it. */
static int check_not_empty(const struct scan *scan, json_t *providers, struct error *err)
{
	json_each_member(name, provider, providers) {
		struct tool tool = grype(scan);
		tool_add(scan->arena, &tool, "db", "search", "--limit=1", "--output=json",
			 arena_printf(scan->arena, "--provider=%s", name));
		json_auto_t *found = tool_ask(&tool, LARGEST_REPORT, err);
		/* It counts reaching the limit as a failure. */
		if (found ? json_array_size(found) > 0 : strstr(err->text, "limit reached") != NULL)
			return 0;
		if (!found)
			return fail_within(err, "cannot tell whether grype's database is empty");
	}
	return fail(err, "grype's database is empty; " REMEDY);
}

static void add_match(struct scan *scan, const json_t *match)
{
	const json_t *flaw = json_object_get(match, "vulnerability"),
		     *package = json_object_get(match, "artifact"),
		     *fixes = json_object_get(json_object_get(flaw, "fix"), "versions");
	scan_add_finding(scan, json_get_text(flaw, "id"), json_get_text(package, "name"),
			 json_get_text(package, "version"),
			 json_string_value(json_array_get(fixes, 0)),
			 json_get_text(flaw, "severity"));
}

int scan_with_grype(struct scan *scan, struct error *err)
{
	struct tool asking = grype(scan), scanning = grype(scan);
	tool_add(scan->arena, &asking, "db", "status", "--output=json");
	json_auto_t *status = tool_ask(&asking, LARGEST_REPORT, err);
	if (!status) {
		error_prefix(err, "grype has no usable database");
		return fail_adding(err, REMEDY);
	}
	tool_add(scan->arena, &scanning, "--output=json", "oci-dir:" SCAN_LAYOUT "/");
	json_auto_t *report = tool_ask(&scanning, LARGEST_REPORT, err);
	const json_t *about = json_object_get(report, "descriptor"),
		     *database = json_object_get(about, "db"),
		     *matches = json_object_get(report, "matches"),
		     *target = json_object_get(json_object_get(report, "source"), "target");
	if (!report || scan_check_subject(scan, json_get_text(target, "imageID"), err) < 0)
		return -1;
	if (!json_is_array(matches))
		return fail(err, "grype's report has no list of matches");
	if (!json_array_size(matches) &&
	    check_not_empty(scan, json_object_get(database, "providers"), err) < 0)
		return -1;
	scan->version = arena_strdup(scan->arena, json_get_text(about, "version"));
	scan->database_date = arena_strdup(
		scan->arena, json_get_text(json_object_get(database, "status"), "built"));
	/* It says "busybox" of any image that has that program and names no distribution. */
	const char *system = json_get_text(json_object_get(report, "distro"), "name");
	scan->knows_system = *system && !text_equal(system, "busybox");
	json_each(match, matches)
		add_match(scan, match);
	return 0;
}
