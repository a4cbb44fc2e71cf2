/* `cordon image scan`: runs a scanner offline, and stores its findings for image.fail_on. */
#include "base/path.h"
#include "base/text.h"
#include "programs/image/commands.h"
#include "programs/image/trust/scanner.h"
#include "rootfs/admit.h"
#include "rootfs/seal.h"

enum {
	MOST_SHOWN = 10
};

static const struct scanner {
	const char *name;
	int (*run)(struct scan *scan, struct error *err);
} scanners[] = { { "grype", scan_with_grype }, { "trivy", scan_with_trivy } };

static const struct scanner *choose_scanner(struct arena *arena, const char *name,
					    struct error *err)
{
	array_each(scanner, scanners) {
		if (name && !text_equal(name, scanner->name))
			continue;
		if (tool_find(arena, scanner->name))
			return scanner;
		if (name)
			return fail_null(err, "%s is not installed, or not on the PATH", name);
	}
	return fail_null(err, "%s",
			 name ? "--scanner takes grype or trivy"
			      : "neither grype nor trivy is installed, or on the PATH");
}

static const char *find_system_packages(const struct image *image)
{
	static const char *const lists[] = { "/var/lib/dpkg/status",  "/var/lib/dpkg/status.d",
					     "/lib/apk/db/installed", "/usr/lib/apk/db/installed",
					     "/var/lib/rpm",          "/usr/lib/sysimage/rpm" };
	array_each(path, lists) {
		auto_close int list = trees_open(&image->trees, *path + 1, O_PATH);
		if (list >= 0)
			return *path;
	}
	return NULL;
}

static json_t *run_scanner(const struct scanner *scanner, const struct draft *draft,
			   const struct image *image, struct error *err)
{
	json_auto_t *findings = json_array();
	struct scan scan = { draft->arena, image, draft->path, .findings = findings };
	int64_t built;
	if (symlinkat(path_join(draft->arena, image->path, IMAGE_LAYOUT), draft->dir, SCAN_LAYOUT) <
		    0 ||
	    create_file(draft->dir, SCAN_SETTINGS, 0600, "{}\n", strlen("{}\n")) < 0)
		return fail_null_errno(err, "cannot write to the image store");
	if (scanner->run(&scan, err) < 0)
		return NULL;
	if (parse_moment(scan.database_date, &built, err) < 0) {
		error_prefix(err, "the date of %s's database", scanner->name);
		return NULL;
	}
	const char *unchecked = scan.knows_system ? NULL : find_system_packages(image);
	if (unchecked)
		return fail_null(
			err,
			"%s recognised no distribution, so it cannot check the packages in "
			"%s; the image needs an /etc/os-release that it knows",
			scanner->name, unchecked);
	if (!scan.knows_system)
		say("%s recognised no distribution in the image, so it checked no system packages",
		    scanner->name);
	return json_pack("{sisssssssssssO}", "v", IMAGE_STORE_VERSION, "digest", image->digest.text,
			 "scanner", scanner->name, "scanner_version", scan.version, "scanned",
			 format_moment(wall_clock_ms()).text, "database_date",
			 format_moment(built).text, "findings", findings);
}

static int store_scan(const struct draft *draft, const struct image *image, const json_t *scan,
		      struct error *err)
{
	auto_buf struct buf text = { 0 };
	json_add_line(&text, scan);
	if (create_file(draft->dir, IMAGE_SCAN, 0600, text.data, text.len) < 0 ||
	    renameat(draft->dir, IMAGE_SCAN, image->dir, IMAGE_SCAN) < 0)
		return fail_errno(err, "cannot store the scan");
	return 0;
}

static void print_summary(const json_t *scan)
{
	auto_buf struct buf counts = { 0 };
	const json_t *findings = json_object_get(scan, "findings");
	size_t shown = 0, total = json_array_size(findings);
	for (int level = (int)severity_named("critical"); level >= SEVERITY_UNKNOWN; level--) {
		size_t count = 0;
		json_each(finding, findings) {
			const char *fixed = json_get_text(finding, "fixed_version");
			if (!text_equal(json_get_text(finding, "severity"), severity_names[level]))
				continue;
			count++;
			if (shown++ < MOST_SHOWN)
				print_line("%-10s %s  %s %s%s%s", severity_names[level],
					   json_get_text(finding, "id"),
					   json_get_text(finding, "package"),
					   json_get_text(finding, "version"),
					   *fixed ? ", fixed in " : "", fixed);
		}
		if (count)
			buf_printf(&counts, "%s%zu %s", counts.len ? ", " : ": ", count,
				   severity_names[level]);
	}
	if (total > MOST_SHOWN)
		print_line("and %zu more, which --json lists", total - MOST_SHOWN);
	print_line("%zu finding%s%s (%s %s, database of %s)", total, total == 1 ? "" : "s",
		   buf_text(&counts), json_get_text(scan, "scanner"),
		   json_get_text(scan, "scanner_version"), json_get_text(scan, "database_date"));
}

int image_scan(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	const struct scanner *scanner =
		choose_scanner(call->arena, call->values[OPTION_SCANNER], err);
	if (!scanner || open_named_image(call->arena, store, call->words.at[0], &image, err) < 0 ||
	    seal_check(&image, true, err) < 0 ||
	    draft_open_bare(call->arena, store, &draft, err) < 0)
		return -1;
	json_auto_t *scan = run_scanner(scanner, &draft, &image, err);
	if (!scan || store_scan(&draft, &image, scan, err) < 0)
		return fail_within(err, "no scan was stored");
	if (call->values[OPTION_JSON])
		json_print(scan);
	else
		print_summary(scan);
	return 0;
}
