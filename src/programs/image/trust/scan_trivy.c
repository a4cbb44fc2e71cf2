#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/image/trust/scanner.h"

#define REMEDY "run `trivy image --download-db-only`"
#define FLAWS_BUCKET "vulnerability"
#define BOLT_MAGIC 0xED0CDAEDU
enum {
	BOLT_BRANCH = 1,
	REPORT_VERSION = 2
};

/* The database is a bbolt file, in the machine's byte order. */
struct bolt_page {
	uint64_t id;
	uint16_t flags, count;
	uint32_t overflow;
};
struct bolt_meta {
	struct bolt_page page;
	uint32_t magic, version, page_size, flags;
	uint64_t root, sequence, free_list, pages, transaction;
};
struct bolt_element {
	uint32_t flags, distance, key_size, value_size;
};
struct bolt_bucket {
	uint64_t root, sequence;
	struct bolt_page own; /* only where root is 0 */
};

static bool read_at(int file, uint64_t offset, void *out, size_t size)
{
	return pread(file, out, size, (off_t)offset) == (ssize_t)size;
}

/* trivy finds nothing with an empty database, and has no command that would tell. */
static bool has_flaws(int file)
{
	struct bolt_meta meta, other;
	struct bolt_page root;
	if (!read_at(file, 0, &meta, sizeof meta) || meta.magic != BOLT_MAGIC ||
	    !read_at(file, meta.page_size, &other, sizeof other))
		return false;
	uint64_t at =
		(other.transaction > meta.transaction ? other.root : meta.root) * meta.page_size;
	if (!read_at(file, at, &root, sizeof root))
		return false;
	/* More buckets than fit in a page, and a bucket is made only for an advisory. */
	if (root.flags & BOLT_BRANCH)
		return true;
	at += sizeof root;
	for (unsigned i = 0; i < root.count; i++, at += sizeof(struct bolt_element)) {
		struct bolt_element element;
		struct bolt_bucket bucket;
		char key[sizeof FLAWS_BUCKET] = "";
		if (read_at(file, at, &element, sizeof element) &&
		    element.key_size == sizeof key - 1 &&
		    read_at(file, at + element.distance, key, element.key_size) &&
		    text_equal(key, FLAWS_BUCKET))
			return read_at(file, at + element.distance + element.key_size, &bucket,
				       sizeof bucket) &&
			       (bucket.root || bucket.own.count);
	}
	return false;
}

static struct tool trivy(const struct scan *scan, const char *cache, const char *command)
{
	struct tool tool = scan_tool(scan);
	tool_add(scan->arena, &tool, "trivy", command, "--config", SCAN_SETTINGS, "--cache-dir",
		 cache, "--format=json");
	return tool;
}

static int read_database(struct scan *scan, const char *cache, struct error *err)
{
	auto_close int file =
		open_regular(AT_FDCWD, path_join(scan->arena, cache, "db/trivy.db"), 0);
	struct tool tool = trivy(scan, cache, "version");
	if (file < 0)
		return fail(err, "trivy has no usable database in %s; " REMEDY, cache);
	if (!has_flaws(file))
		return fail(err, "trivy's database is empty, or damaged; " REMEDY);
	json_auto_t *about = tool_ask(&tool, LARGEST_REPORT, err);
	if (!about)
		return -1;
	scan->version = arena_strdup(scan->arena, json_get_text(about, "Version"));
	scan->database_date = arena_strdup(
		scan->arena, json_get_text(json_object_get(about, "VulnerabilityDB"), "UpdatedAt"));
	return *scan->database_date ? 0 : fail(err, "trivy's database has no date; " REMEDY);
}

static void add_result(struct scan *scan, const json_t *result)
{
	json_each(flaw, json_object_get(result, "Vulnerabilities"))
		scan_add_finding(
			scan, json_get_text(flaw, "VulnerabilityID"),
			json_get_text(flaw, "PkgName"), json_get_text(flaw, "InstalledVersion"),
			json_get_text(flaw, "FixedVersion"), json_get_text(flaw, "Severity"));
}

int scan_with_trivy(struct scan *scan, struct error *err)
{
	const char *cache = scan_cache(scan, "TRIVY_CACHE_DIR", "trivy");
	struct tool tool = trivy(scan, cache, "image");
	if (read_database(scan, cache, err) < 0)
		return -1;
	tool_add(scan->arena, &tool, "--skip-db-update", "--skip-java-db-update",
		 "--skip-check-update", "--skip-vex-repo-update", "--skip-version-check",
		 "--disable-telemetry", "--offline-scan", "--scanners=vuln",
		 "--cache-backend=memory", "--ignorefile=/dev/null", "--module-dir=modules",
		 "--list-all-pkgs=false", "--timeout=1h", "--quiet", "--input", SCAN_LAYOUT);
	json_auto_t *report = tool_ask(&tool, LARGEST_REPORT, err);
	const json_t *about = json_object_get(report, "Metadata");
	if (!report || scan_check_subject(scan, json_get_text(about, "ImageID"), err) < 0)
		return -1;
	if (json_get_int(report, "SchemaVersion") != REPORT_VERSION)
		return fail(err, "trivy's report is in an unknown format");
	const char *family = json_get_text(json_object_get(about, "OS"), "Family");
	scan->knows_system = *family && !text_equal(family, "none");
	json_each(result, json_object_get(report, "Results"))
		add_result(scan, result);
	return 0;
}
