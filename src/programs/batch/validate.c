/* Every line is checked before any task starts, in memory that does not depend on their number. */
#include <sodium.h>

#include "agent/judge_files.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/batch/cluster.h"
#include "programs/verify/gates.h"
#include "rootfs/admit.h"
#include "workspace/scan/plan.h"

#define CHUNK (64 * KIB)
enum {
	MOST_NAMED = 20
};

static int open_nameless(const struct store *store, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *name = arena_printf(&arena, ".tasks-%08x", randombytes_random());
	int fd = openat(store->fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_errno(err, "cannot write in the state folder %s", store->path);
	unlinkat(store->fd, name, 0);
	return fd;
}

static int copy_in(int from, int to, struct error *err)
{
	auto_free char *chunk = must_have(malloc(CHUNK));
	uint64_t total = 0;
	for (ssize_t got; (got = read(from, chunk, CHUNK)) != 0;) {
		if (got < 0)
			return fail_errno(err, "cannot read it");
		if ((total += (uint64_t)got) > LARGEST_TASKS_FILE)
			return fail(err, "a tasks file may have at most %s",
				    format_size(LARGEST_TASKS_FILE).text);
		if (write_all(to, chunk, (size_t)got) < 0)
			return fail_errno(err, "cannot copy it to the state folder");
	}
	return 0;
}

int tasks_read(struct batch *batch, const char *file, struct error *err)
{
	struct arena *arena = batch->arena;
	struct stat st;
	struct slice line;
	bool is_stdin = text_equal(file, "-");
	auto_close int from =
		is_stdin ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (from < 0 || fstat(from, &st) < 0)
		return fail_errno(err, "cannot read the tasks in %s", file);
	const char *named = path_clean(arena, batch->current, file),
		   *real = S_ISREG(st.st_mode) ? path_real(arena, fd_path(from).text) : NULL;
	bool has_folder = real && !is_stdin && !text_starts(named, "/dev/fd/") &&
			  !text_equal(named, "/dev/stdin");
	batch->source = real ? real : "";
	batch->base =
		has_folder ? path_real_so_far(arena, path_parent(arena, named)) : batch->current;
	if ((batch->tasks = open_nameless(&batch->store, err)) < 0 ||
	    copy_in(from, batch->tasks, err) < 0)
		return fail_within(err, "%s", file);
	AUTO(line_reader_close) struct line_reader reader = { batch->tasks };
	int found;
	while ((found = line_reader_next(&reader, &line, err)) > 0 && batch->count < MOST_TASKS)
		batch->count++;
	if (found > 0)
		error_format(err, 0, "a batch may have at most %d tasks", MOST_TASKS);
	if (found)
		return fail_within(err, "%s:%zu", file, reader.line);
	return batch->count ? 0 : fail(err, "%s holds no task", file);
}

int batch_find_secrets(struct batch *batch, struct error *err)
{
	redactor_learn(batch->arena, &batch->redactor, &batch->policy);
	if (!policy_has_broker(&batch->policy))
		return 0;
	if (credentials_find(batch->arena, &batch->policy, !batch->is_remote, &batch->credentials,
			     err) < 0)
		return -1;
	credentials_teach_redactor(batch->arena, &batch->credentials, &batch->redactor);
	return 0;
}

struct checker {
	struct batch *batch;
	int ids; /* a hash table in a file */
	struct redactor host_secrets, credentials;
	const char *first_workspace; /* that a task names */
	bool uses_common_workspace;
	struct buf checked_workspace, checked_image; /* the last that were checked */
	policy_list *samples;
	bool has_plain, has_image, has_compose; /* among the tasks */
	json_t *judge_folders;                  /* as its keys */
};

static int check_unique(const struct checker *checker, const char *id, size_t line,
			struct error *err)
{
	struct {
		uint64_t hash[2], line;
	} own = { .line = line }, found;
	uint64_t slots = 2 * (uint64_t)checker->batch->count;
	crypto_generichash((uint8_t *)own.hash, sizeof own.hash, (const uint8_t *)id, strlen(id),
			   NULL, 0);
	for (uint64_t slot = own.hash[0] % slots;; slot = (slot + 1) % slots) {
		off_t at = (off_t)(slot * sizeof own);
		ssize_t got = pread(checker->ids, &found, sizeof found, at);
		if (got > 0 && memcmp(found.hash, own.hash, sizeof own.hash) == 0)
			return fail(err, "id: line %llu already has '%s'",
				    (unsigned long long)found.line, id);
		if (got > 0 && found.line)
			continue;
		return got < 0 || pwrite(checker->ids, &own, sizeof own, at) != sizeof own
			       ? fail_errno(err, "cannot write in the state folder")
			       : 0;
	}
}

static int check_secrets(const struct checker *checker, const struct batch_task *task,
			 struct error *err)
{
	json_each_member(name, value, task->json)
		if (holds_known_secret(&checker->credentials, value))
			return fail(err,
				    "%s: it would take a credential inside; remove that, since the "
				    "broker adds it",
				    name);
	vec_each(variable, &task->env)
		if (bytes_hold_known_secret(&checker->host_secrets, variable->value,
					    strlen(variable->value)))
			return fail(
				err,
				"env: %s holds a secret of the host's environment, and only the "
				"policy can pass one",
				variable->name);
	return 0;
}

static int check_workspace(struct arena *arena, struct checker *checker,
			   const struct batch_task *task, const struct policy *policy,
			   struct error *err)
{
	struct policy local = *policy;
	struct plan plan = { .policy = &local, .state_path = checker->batch->store.path };
	const char *path = policy->workspace.path;
	/* The common one is left to the gates, so that its fault is told once. */
	checker->uses_common_workspace |=
		!task->workspace && !task->compose && !policy->workspace.is_ours;
	if (!task->workspace || text_equal(path, buf_text(&checker->checked_workspace)))
		return 0;
	/* A task that has ended no longer needs its folder, and any other is refused in turn. */
	if (checker->batch->is_resumed && access(path, F_OK) < 0)
		return 0;
	if (checker->batch->is_remote)
		local.mounts = (mount_list){ 0 };
	if (plan_check(arena, &plan, err) < 0 ||
	    gates_check_policy(arena, &local, GATES_FOR_COMMANDS, err) < 0)
		return -1;
	if (!checker->first_workspace)
		checker->first_workspace = arena_strdup(checker->batch->arena, path);
	buf_truncate(&checker->checked_workspace, 0);
	buf_add_text(&checker->checked_workspace, path);
	return 0;
}

static void use_blank_workspace(struct policy *policy)
{
	policy->workspace.mode = WORKSPACE_EMPTY;
	policy->workspace.path = NULL;
	policy->workspace.at = "/workspace";
}

static int add_sample(struct checker *checker, const struct batch_task *task, struct error *err)
{
	struct batch *batch = checker->batch;
	struct narrowed narrowed;
	/* The line is freed, and its policy has copies of what it took from there. */
	if (narrow_to_task(batch->arena, batch, task, &narrowed, err) < 0)
		return -1;
	narrowed.derived.workspace = narrowed.policy.workspace;
	narrowed.derived.judge_folders = narrowed.policy.judge_folders;
	if (narrowed.is_only_files)
		use_blank_workspace(&narrowed.derived);
	vec_push(batch->arena, checker->samples, narrowed.derived);
	return 0;
}

static void note_size(struct batch *batch, const struct policy *policy)
{
	batch->largest_run = MAX(batch->largest_run, capacity_for_one(policy));
	batch->largest_memory = MAX(batch->largest_memory, policy->limits.memory.value);
}

static int check_environment(struct arena *arena, struct checker *checker,
			     const struct batch_task *task, const struct policy *policy,
			     struct error *err)
{
	struct batch *batch = checker->batch;
	AUTO(image_close) struct image image = NO_IMAGE;
	json_auto_t *facts = NULL;
	bool *has = task->compose ? &checker->has_compose
		    : task->image ? &checker->has_image
				  : &checker->has_plain;
	bool is_first = !*has;
	*has = true;
	note_size(batch, policy);
	if (batch->is_remote && policy->document != batch->policy.document &&
	    payload_check_policy(batch, policy, err) < 0)
		return -1;
	if (has == &checker->has_plain)
		return 0;
	if (!batch->is_remote && !batch->is_resumed &&
	    !text_equal(policy->image.digest, buf_text(&checker->checked_image)) &&
	    image_admit(arena, &batch->store, policy, &image, &facts, err) < 0)
		return -1;
	buf_truncate(&checker->checked_image, 0);
	buf_add_text(&checker->checked_image, policy->image.digest);
	if (gates_check_policy(arena, policy, GATES_FOR_COMMANDS, err) < 0)
		return -1;
	return is_first ? add_sample(checker, task, err) : 0;
}

/* Returns whether the task has one that no earlier task has. */
static bool note_judge_folder(struct arena *arena, struct checker *checker,
			      const struct batch_task *task)
{
	const char *files = json_get_text(task->judge, "files"), *path;
	size_t known = json_object_size(checker->judge_folders);
	if (*files &&
	    read_host_path(arena, checker->batch->base, files, &path, &(struct error){ 0 }) == 0)
		json_object_set_new_nocheck(checker->judge_folders, path_real_so_far(arena, path),
					    json_true());
	return json_object_size(checker->judge_folders) > known;
}

static int check_judge_folder(const struct batch *batch, const struct policy *policy,
			      struct error *err)
{
	const char *folder = policy->agent.judge.files;
	if (batch->is_resumed && access(folder, F_OK) < 0)
		return 0;
	if (judge_check_files(batch->store.path, policy, err) < 0)
		return -1;
	const char *common = batch->policy.agent.judge.files;
	return common && text_equal(folder, common) ? 0 : judge_check_tasks_files(policy, err);
}

static int check_line(struct checker *checker, struct slice text, size_t line, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(task_close) struct batch_task task = { 0 };
	struct narrowed narrowed = { 0 };
	struct batch *batch = checker->batch;
	if (task_parse(&arena, text, &task, err) < 0 ||
	    check_unique(checker, task.id, line, err) < 0 ||
	    check_secrets(checker, &task, err) < 0 ||
	    (batch->is_remote && payload_check_task(batch, &task, err) < 0))
		return -1;
	bool has_new_folder = note_judge_folder(&arena, checker, &task);
	batch->has_prompts |= task.prompt != NULL;
	/* As with its folder, a task that has ended no longer needs its other files. */
	if (narrow_to_task(&arena, batch, &task, &narrowed, err) < 0)
		return batch->is_resumed ? 0 : -1;
	if (has_new_folder && check_judge_folder(batch, &narrowed.derived, err) < 0)
		return -1;
	return check_workspace(&arena, checker, &task, &narrowed.policy, err) < 0
		       ? -1
		       : check_environment(&arena, checker, &task, &narrowed.derived, err);
}

static int choose_sample(const struct checker *checker, struct policy *sample, struct error *err)
{
	const struct batch *batch = checker->batch;
	*sample = batch->policy;
	if (checker->uses_common_workspace)
		return 0;
	if (checker->first_workspace)
		return policy_move_workspace(batch->arena, sample, checker->first_workspace, err);
	use_blank_workspace(sample);
	return 0;
}

int tasks_validate(struct batch *batch, const char *file, policy_list *samples, struct error *err)
{
	AUTO(line_reader_close) struct line_reader reader = { batch->tasks };
	auto_close int ids = open_nameless(&batch->store, err);
	json_auto_t *judge_folders = json_object();
	struct checker checker = { batch, ids, .samples = samples, .judge_folders = judge_folders };
	struct policy sample;
	struct slice line;
	size_t faults = 0;
	int found;
	if (ids < 0)
		return -1;
	redactor_learn(batch->arena, &checker.host_secrets, &(struct policy){ 0 });
	credentials_teach_redactor(batch->arena, &batch->credentials, &checker.credentials);
	for (size_t number = 1; (found = line_reader_next(&reader, &line, err)) > 0; number++) {
		if (check_line(&checker, line, reader.line, err) == 0 || faults++ >= MOST_NAMED)
			continue;
		/* A whole array can be on one line. */
		if (reader.form == FORM_ARRAY)
			error_prefix(err, "task %zu", number);
		say("%s:%zu: %s", file, reader.line,
		    redact_text(batch->arena, &batch->redactor, err->text));
	}
	buf_free(&checker.checked_workspace);
	buf_free(&checker.checked_image);
	vec_extend(batch->arena, &batch->judge_folders, &batch->policy.judge_folders);
	json_each_member(folder, is_there, judge_folders)
		vec_push(batch->arena, &batch->judge_folders, arena_strdup(batch->arena, folder));
	if (found < 0)
		return fail_within(err, "%s", file);
	if (faults)
		return fail(err, "%zu of %zu tasks %s faulty, so none was started", faults,
			    batch->count, faults == 1 ? "is" : "are");
	if (!checker.has_plain && samples->len)
		return 0;
	if (!batch->largest_run)
		note_size(batch, &batch->policy);
	if (choose_sample(&checker, &sample, err) < 0)
		return -1;
	vec_push(batch->arena, samples, sample);
	return 0;
}
