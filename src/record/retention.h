/* keep.json, in the folder of a run or a batch: what `cordon keep` has said of it. */
#pragma once

enum retention {
	RETENTION_UNSTATED,
	RETENTION_KEPT,
	RETENTION_RELEASED /* so that its findings no longer keep it */
};

/* A file that cannot be read counts as RETENTION_KEPT. */
enum retention retention_of(int dir);
/* -1 with errno set. */
int retention_set(int dir, enum retention retention);
