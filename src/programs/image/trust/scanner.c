#include "programs/image/trust/scanner.h"

#include "base/path.h"
#include "base/text.h"
#include "rootfs/admit.h"

/* Such variables could hide findings, or send the image to a server. */
struct tool scan_tool(const struct scan *scan)
{
	struct tool tool = { .folder = scan->folder };
	for (char **entry = environ; *entry; entry++)
		if (text_starts(*entry, "GRYPE_") || text_starts(*entry, "SYFT_") ||
		    text_starts(*entry, "TRIVY_"))
			vec_push(scan->arena, &tool.env,
				 arena_strndup(scan->arena, *entry, strcspn(*entry, "=")));
	list_printf(scan->arena, &tool.env, "TMPDIR=%s", scan->folder);
	vec_push(scan->arena, &tool.env, "NO_COLOR=1");
	return tool;
}

const char *scan_cache(const struct scan *scan, const char *variable, const char *usual)
{
	const char *given = getenv(variable), *here = path_current(scan->arena),
		   *cache = path_from_env("XDG_CACHE_HOME"), *home = path_from_env("HOME");
	if (given && *given)
		return path_clean(scan->arena, here ? here : "/", given);
	if (!cache)
		cache = path_join(scan->arena, home ? home : "/", ".cache");
	return path_join(scan->arena, cache, usual);
}

int scan_check_subject(const struct scan *scan, const char *image_id, struct error *err)
{
	const json_t *config = json_object_get(scan->image->manifest, "config");
	return text_equal(image_id, json_get_text(config, "digest"))
		       ? 0
		       : fail(err, "the scanner's report is not about this image");
}

void scan_add_finding(struct scan *scan, const char *id, const char *package, const char *version,
		      const char *fixed, const char *severity)
{
	json_push(scan->findings,
		  json_pack("{sssssssoss}", "id", id, "package", package, "version", version,
			    "fixed_version", json_text(fixed && *fixed ? fixed : NULL), "severity",
			    severity_names[severity_named(severity)]));
}
