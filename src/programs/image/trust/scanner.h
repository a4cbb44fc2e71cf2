/* What `cordon image scan` asks of each scanner. */
#pragma once

#include "base/tool.h"
#include "rootfs/catalog.h"

/* In the folder that a scanner runs in: a link to the image's layout, and an empty file. */
#define SCAN_LAYOUT "layout"
#define SCAN_SETTINGS "empty.yaml"
#define LARGEST_REPORT (512 * MIB)

struct scan {
	struct arena *arena;
	const struct image *image;
	const char *folder;

	/* The scanner fills these in. */
	const char *version, *database_date;
	bool knows_system; /* it recognised a distribution */
	json_t *findings;
};

int scan_with_grype(struct scan *scan, struct error *err);
int scan_with_trivy(struct scan *scan, struct error *err);

/* Runs in the scan's folder, without the operator's variables for any scanner. */
struct tool scan_tool(const struct scan *scan);
/* The absolute path in the variable, or else this one below the user's cache folder. */
const char *scan_cache(const struct scan *scan, const char *variable, const char *usual);
/* Fails unless the report's image id is the digest of the image's configuration. */
int scan_check_subject(const struct scan *scan, const char *image_id, struct error *err);
void scan_add_finding(struct scan *scan, const char *id, const char *package, const char *version,
		      const char *fixed, const char *severity);
