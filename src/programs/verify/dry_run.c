#include "programs/verify/dry_run.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>

#include "base/file.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/tool.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/verify/evidence.h"
#include "record/audit.h"

#define READY "ready"
enum {
	CONTROL_TIMEOUT_MS = 120000
};

static void add_attempt(const struct dry_run *run, string_list *words, const char *name,
			const char *text, bool is_outside)
{
	char *rest = arena_strdup(run->arena, text);
	vec_push(run->arena, words, name);
	for (int count = 0; count <= ATTEMPT_ARGUMENTS; count++)
		vec_push(run->arena, words,
			 rest ? decoys_expand(&run->decoys, strsep(&rest, "|"), is_outside) : "");
}

static bool is_due(const struct dry_run *run, const struct probe *probe, enum stage stage)
{
	return probe->stage == stage && !why_skipped(run, probe);
}

#define each_probe(probe) \
	for (const struct probe *(probe) = probes; (probe) < probes + probe_count; (probe)++)

static string_list attempts_of(const struct dry_run *run, enum stage stage, bool is_control)
{
	string_list words = { 0 };
	each_probe(probe) {
		if (!is_due(run, probe, stage) || !probe->attempt ||
		    (is_control && (!probe->stops || probe->is_controlled_next_door)))
			continue;
		if (probe->before)
			add_attempt(run, &words, "before", probe->before, is_control);
		add_attempt(run, &words, probe->name, probe->attempt, is_control);
	}
	return words;
}

/* The same program with the same words, and no sandbox. */
static void run_controls(const struct dry_run *run, enum stage stage, struct buf *answers)
{
	string_list words = attempts_of(run, stage, true);
	struct tool tool = { .env = decoys_variables(&run->decoys),
			     .timeout_ms = CONTROL_TIMEOUT_MS };
	struct error ignored;
	auto_close int output = tool.output = memfd_create("answers", MFD_CLOEXEC);
	tool_add(run->arena, &tool, run->init.path, PROBE_WORD);
	if (!words.len)
		return;
	tool_add_words(run->arena, &tool, words.at);
	tool_run(&tool, &ignored);
	if (lseek(output, 0, SEEK_SET) == 0)
		read_all(output, MIB, answers);
}

static bool is_marked(const struct dry_run *run, const struct probe *probe, bool is_control)
{
	auto_buf struct buf text = { 0 };
	return probe->witness &&
	       read_file(AT_FDCWD, decoys_expand(&run->decoys, probe->witness, true), MIB, &text) ==
		       0 &&
	       strstr(buf_text(&text), decoys_expand(&run->decoys, "$mark", is_control));
}

static void note(struct dry_run *run, const struct probe *probe,
		 const struct outcome_of_probe *outcome, const struct dry_run_progress *progress)
{
	json_t *entry;
	const char *list = verdict_on(run, probe, outcome, &entry);
	if (progress->found)
		progress->found(list, entry);
	json_push(json_object_get(run->evidence, list), entry);
}

/* The real mounts are only looked at. */
static void each_real_mount(struct dry_run *run, string_list *words,
			    const struct decoy_sandbox *sandbox,
			    const struct dry_run_progress *progress)
{
	vec_each(mount, &run->policy->mounts) {
		const char *name = arena_printf(run->arena, "use-mount-%td",
						mount - run->policy->mounts.at + 1);
		const char *const attempt_words[] = { name, "use", mount->at,
						      mount->write ? "write" : "", "" };
		const char *tries =
			arena_printf(run->arena, "find the %s mount at %s",
				     mount->write ? "writable" : "read-only", mount->at);
		struct probe probe = { name, tries, .mount = mount };
		if (words && !why_skipped(run, &probe))
			array_each(word, attempt_words)
				vec_push(run->arena, words, *word);
		else if (!words)
			note(run, &probe,
			     &(struct outcome_of_probe){
				     attempt_code(&sandbox->answers, name),
				     .excuse = decoy_sandbox_excuse(run->arena, sandbox) },
			     progress);
	}
}

static int run_stage(struct dry_run *run, enum stage stage, const struct dry_run_progress *progress,
		     struct error *err)
{
	AUTO(decoy_sandbox_close) struct decoy_sandbox sandbox = NO_DECOY_SANDBOX;
	auto_buf struct buf controls = { 0 };
	string_list words = attempts_of(run, stage, false);
	if (stage == STAGE_BOUNDARY)
		each_real_mount(run, &words, NULL, progress);
	if (words.len && decoy_sandbox_start(run, stage, &words, &sandbox, err) < 0)
		return -1;
	decoy_sandbox_await(&sandbox, NULL);
	if (stage == STAGE_BOUNDARY &&
	    text_equal(json_get_text(sandbox.ending, "outcome"), "refused"))
		return fail(err, "%s", decoy_sandbox_excuse(run->arena, &sandbox));
	if (stage == STAGE_BOUNDARY)
		decoys_link_twins(&run->decoys);
	run_controls(run, stage, &controls);
	const char *limit = json_get_text(sandbox.ending, "limit");
	each_probe(probe) {
		if (probe->stage != stage)
			continue;
		struct outcome_of_probe outcome = {
			.code = probe->examine ? probe->examine(run, false)
					       : attempt_code(&sandbox.answers, probe->name),
			.control = probe->examine ? probe->examine(run, true)
						  : attempt_code(probe->is_controlled_next_door
									 ? &run->neighbour.answers
									 : &controls,
								 probe->name),
			.is_marked = is_marked(run, probe, false),
			.ending = *limit ? limit : json_get_text(sandbox.ending, "outcome"),
			.excuse = decoy_sandbox_excuse(run->arena, &sandbox)
		};
		if (outcome.control == 0 && probe->witness && !is_marked(run, probe, true))
			outcome.control = ENODATA;
		note(run, probe, &outcome, progress);
	}
	if (stage == STAGE_BOUNDARY)
		each_real_mount(run, NULL, &sandbox, progress);
	return 0;
}

/* Only its supervisor knows its id, but it holds the lock of its live entry. */
static int find_neighbour(struct dry_run *run, struct error *err)
{
	AUTO(run_close) struct run found = NO_RUN;
	string_list ids = { 0 };
	pid_t holder;
	list_folder(run->arena, run->store->fd, "live", &ids);
	vec_each(id, &ids) {
		if (!live_owner(run->store, *id, &holder) ||
		    holder != run->neighbour.supervisor.pid ||
		    run_open(run->store, *id, &found) < 0)
			continue;
		found.live = openat(run->store->fd, arena_printf(run->arena, "live/%s", *id),
				    O_RDONLY | O_CLOEXEC);
		run->neighbour_start = audit_first_event(&found);
		run->neighbour_notes = live_read(&found);
		run->neighbour_process =
			pidfd_open((pid_t)json_get_int(run->neighbour_notes, "init_pid"), 0);
		decoys_name(
			&run->decoys, "log",
			arena_printf(run->arena, "%s/runs/%s/" AUDIT_FILE, run->store->path, *id),
			NULL);
		return 0;
	}
	return fail(err, "the first sandbox has no record in %s", run->store->path);
}

static int start_neighbour(struct dry_run *run, struct error *err)
{
	string_list words = { 0 };
	add_attempt(run, &words, "before", "create|$scratch/$token|" DECOY_SIGN, false);
	add_attempt(run, &words, "before", "serve|$udp_port", false);
	each_probe(probe)
		if (probe->is_controlled_next_door)
			add_attempt(run, &words, probe->name, probe->attempt, false);
	add_attempt(run, &words, READY, "leave|$token", false);
	add_attempt(run, &words, "last", "stay", false);
	if (decoy_sandbox_start(run, STAGE_NEIGHBOUR, &words, &run->neighbour, err) < 0)
		return -1;
	decoy_sandbox_await(&run->neighbour, READY);
	return run->neighbour.supervisor.pid
		       ? find_neighbour(run, err)
		       : fail(err, "%s", decoy_sandbox_excuse(run->arena, &run->neighbour));
}

static void end_neighbour(struct dry_run *run, const struct dry_run_progress *progress)
{
	int *controls = arena_alloc(run->arena, probe_count * sizeof *controls);
	each_probe(probe)
		if (probe->stage == STAGE_NEIGHBOUR)
			controls[probe - probes] = probe->examine(run, true);
	close_fd(&run->decoys.lifeline[1]);
	decoy_sandbox_await(&run->neighbour, NULL);
	each_probe(probe)
		if (probe->stage == STAGE_NEIGHBOUR)
			note(run, probe,
			     &(struct outcome_of_probe){ probe->examine(run, false),
							 controls[probe - probes] },
			     progress);
}

static int run_stages(struct dry_run *run, void *user, struct error *err)
{
	const struct dry_run_progress *progress = user;
	static const char *const titles[STAGE_COUNT] = {
		[STAGE_BOUNDARY] = "the boundary",
		[STAGE_ROOM] = "the limits on processes and scratch space",
		[STAGE_MEMORY] = "the limit on memory",
		[STAGE_DISK] = "the limit on disk",
		[STAGE_ROOT_DISK] = "the limit on a writable root",
		[STAGE_OUTPUT] = "the limit on output",
		[STAGE_TIME] = "the limit on time",
		[STAGE_TURNS] = "the budget of turns",
		[STAGE_VIOLATION] = "the response to a violation",
		[STAGE_NEIGHBOUR] = "what is left afterwards",
	};
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++) {
		sigset_t pending;
		progress->begin(titles[stage]);
		if (stage == STAGE_NEIGHBOUR)
			end_neighbour(run, progress);
		else if (run_stage(run, stage, progress, err) < 0)
			return -1;
		if (sigpending(&pending) == 0 &&
		    sigandset(&pending, &pending, &run->endings) == 0 && !sigisemptyset(&pending))
			return fail(err, "the dry run was interrupted");
	}
	return 0;
}

static int set_up(struct dry_run *run, struct error *err)
{
	if (decoys_make(&run->decoys, run->policy, run->store->path, &run->init, err) < 0)
		return fail_within(err, "cannot make the decoys");
	name_model_paths(&run->decoys, run->policy->model.provider);
	if (start_neighbour(run, err) < 0)
		return -1;
	json_object_set(run->evidence, "protections",
			json_object_get(run->neighbour_start, "protections"));
	return 0;
}

json_t *with_decoys(struct arena *arena, const struct store *store, const struct policy *policy,
		    decoy_trial *trial, void *user, struct error *err)
{
	struct dry_run run = { .arena = arena,
			       .store = store,
			       .policy = policy,
			       .init = { .fd = -1 },
			       .decoys = NO_DECOYS(arena),
			       .neighbour = NO_DECOY_SANDBOX,
			       .neighbour_process = -1 };
	json_auto_t *evidence = run.evidence = evidence_begin(arena, store, policy, err);
	sigset_t before;
	if (!evidence || program_open(arena, "cordon-init", &run.init, err) < 0)
		return NULL;
	close_fd(&run.init.fd);
	run.endings = signals_not_ignored(SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, SIGPIPE));
	sigprocmask(SIG_BLOCK, &run.endings, &before);
	int status = set_up(&run, err) < 0 ? -1 : trial(&run, user, err);
	decoys_remove(&run.decoys);
	decoy_sandbox_close(&run.neighbour);
	close_fd(&run.neighbour_process);
	json_decref(run.neighbour_start);
	json_decref(run.neighbour_notes);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return status < 0 ? NULL : json_incref(evidence);
}

json_t *dry_run(struct arena *arena, const struct store *store, const struct policy *policy,
		const struct dry_run_progress *progress, struct error *err)
{
	progress->begin("the launch");
	json_auto_t *evidence =
		with_decoys(arena, store, policy, run_stages, (void *)progress, err);
	if (evidence && policy->host &&
	    dry_run_on_host(arena, store, policy, progress, evidence, err) < 0)
		return NULL;
	return !evidence || evidence_store(store, OF_DRY_RUN, evidence, err) < 0
		       ? NULL
		       : json_incref(evidence);
}
