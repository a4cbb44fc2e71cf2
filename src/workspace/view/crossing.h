/* What of the host's may cross into a view, and in what form. */
#pragma once

#include "workspace/scan/plan.h"
#include "workspace/view/stage.h"

/* Remembers the last folder and the last repository that it was asked about. */
struct crossing {
	const struct plan *plan;
	const struct granted_root *root;
	const referral_list *referrals;
	struct arena arena;
	const char *folder;
	unsigned folder_flags;
	const char *repository;
	struct git_index index;
};

enum passage {
	CROSSES,
	CROSSES_BY_CONTENT,
	STAYS_OUT
};

/* For a path below the root. */
enum passage crossing_by_name(struct crossing *crossing, const char *path, bool is_folder);
/* Whether that content, which a NUL follows, lets such a file cross; or -1. */
int crossing_by_content(struct crossing *crossing, const char *path, struct slice content,
			struct error *err);
/* For a link below the root. The path is NULL unless the link makes a secret of its target. */
struct referral crossing_follow_link(struct crossing *crossing, struct arena *arena,
				     const char *path);
/* Whether the host's index has that file with that content, or -1. */
int crossing_is_tracked(struct crossing *crossing, const char *path, struct slice content,
			struct error *err);
/* Root can read more than the workload could, and a copy must not hand that over. */
bool is_closed_to_workload(const struct stage *stage, int handle, const struct stat *st);
void crossing_close(struct crossing *crossing);
