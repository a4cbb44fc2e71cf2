/*
 * What each export of a run replaced, for `cordon undo`. In the run's folder:
 *   undo/N/      the host's old files, by their paths
 *   undo/N.list  a line of JSON, and then each new version in the form of a baseline
 * The list is written before the first change, so it may name some that never happened. In the
 * state folder, undo-v1/ID is a link whose text is the size of all that a run has kept.
 */
#pragma once

#include "workspace/apply/apply.h"

#define UNDO_FOLDER "undo"

struct journal {
	const struct run *run;
	int dir, kept;
	unsigned number;
	uint64_t bytes;
	original_list entries;
};

#define NO_JOURNAL ((struct journal){ .dir = -1, .kept = -1 })

/* A change whose old version cannot be kept gets a problem. */
int journal_begin(struct journal *journal, struct export_job *job, struct error *err);
void journal_end(struct journal *journal, struct export_job *job);
void journal_close(struct journal *journal);

/*
 * One change of one export. Its version has APPLIED if it replaced the run's own, and LEFT_OUT if
 * what it replaced may hold a secret.
 */
struct journal_record {
	struct original version;
	unsigned number;
	bool is_undo;
};

/* All that a run's exports did to one folder, by path and then in their order. */
struct history {
	const char *root;
	struct owner owner;
	bool is_git_folder;
	int64_t began; /* by the clock that files have */
	VEC(struct journal_record) records;
};
typedef VEC(struct history) history_list;

int journal_read_all(struct arena *arena, const struct run *run, history_list *histories,
		     struct error *err);
/* Where the journal's folder has the version that the record replaced. */
const char *journal_old_path(struct arena *arena, const struct journal_record *record);
/* The first of the records up to this one that the run wrote with no change on the host between. */
const struct journal_record *journal_chain_start(const struct history *history,
						 const struct journal_record *record);
/* Whether its journal was removed for its age or size. */
bool journal_has_expired(const struct run *run);
/* Removes journals that are too old or too large together. The run's own stays. */
void journals_prune(const struct store *store, const struct run *own, bool is_forced);
