/* What goes to a node, and what may not. Whoever can read Nomad's jobs can read all of it. */
#include <sys/mman.h>

#include "agent/judge_files.h"
#include "base/path.h"
#include "base/programs.h"
#include "base/text.h"
#include "programs/batch/cluster.h"
#include "programs/batch/frozen.h"
#include "rules/evaluate.h"
#include "wire/bundle.h"
#include "workspace/private/private.h"
#include "workspace/view/stage.h"

enum {
	PART_TIMEOUT_MS = 300000
};

static bool may_ask(const struct policy *policy)
{
	return policy->approvals.enabled && !policy->approvals.command.argv.len &&
	       (policy_rules_on_run(policy) || policy_asks_about_hosts(policy) ||
		policy->agent.is_ruled || policy->services.len);
}

static bool covers_loopback(const struct net_entry *entry)
{
	static const char *const names[] = { "localhost", "127.0.0.1", "::1" };
	struct host host;
	return array_any(name, names,
			 host_parse_text(*name, &host) && net_entry_covers(entry, &host, 0)) ||
	       (entry->host.is_address &&
		classify_address(&entry->host.address) == ADDRESS_LOOPBACK);
}

static int check_policy(const struct batch *batch, const struct policy *policy, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *frozen = policy_freeze(&arena, policy);
	const json_t *withheld = json_array_get(json_object_get(frozen, "withheld"), 0);
	if (policy->host)
		return fail(err,
			    "a job takes its files to a node, which is not the policy's host%s; "
			    "leave out --engine nomad, and the tasks run on %s",
			    policy->tier == TIER_CONFIDENTIAL ? " and is not attested" : "",
			    policy->host);
	if (withheld)
		return fail(err,
			    "the policy has a secret under `%s`, and none may be in a job; use "
			    "`services`, whose secrets each node finds for itself",
			    json_string_value(withheld));
	vec_each(variable, &policy->env)
		if (!variable->value)
			return fail(err, "env.%s passes a value of this host; state the value",
				    variable->name);
	if (policy->workspace.show.len)
		return fail(err, "workspace.show would put secret files into a job; remove it");
	vec_each(entry, &policy->network.allow)
		if (covers_loopback(entry))
			return fail(err,
				    "network.allow has '%s', which would be the node's own port",
				    entry->text);
	vec_each(peer, &policy->peers)
		if (vec_any(entry, &peer->allow, covers_loopback(entry)))
			return fail(err, "peers.%s.allow would grant the node's own ports",
				    peer->name);
	if (batch->pools.of[SPEND_COST].most)
		return fail(err, "nodes cannot share --total-cost; use limits.cost for each run");
	if (batch->pools.of[SPEND_TOKENS].most)
		return fail(err,
			    "nodes cannot share --total-tokens; use limits.tokens for each run");
	if (may_ask(policy))
		return fail(err,
			    "a request could need approval, which cannot be given from here; set "
			    "approvals.enabled to false, or approvals.command for the nodes");
	return 0;
}

int payload_check_policy(const struct batch *batch, const struct policy *policy, struct error *err)
{
	return check_policy(batch, policy, err) < 0 ? fail_within(err, "--engine nomad") : 0;
}

/* Such a file of a folder stays hidden, but the task's own would be sent. */
static bool is_secret_file(struct arena *arena, const char *path, const char *text)
{
	struct policy bare = { .workspace.path = "/" };
	struct path_rules rules;
	if (text_ends(path, ".pem") && !strstr(text, "PRIVATE KEY"))
		return false;
	path_rules_init(arena, &bare, &rules);
	for (const char *part = path; *part; part = path_parent(arena, part)) {
		struct place place =
			place_of(&rules, rules.roots.at, path_join(arena, "/", part), part != path);
		if (decide_secrecy(&rules, &place).pattern)
			return true;
	}
	return false;
}

int payload_check_task(const struct batch *batch, const struct batch_task *task, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_each_member(name, value, task->json)
		if (holds_known_secret(&batch->redactor, value))
			return fail(err,
				    "%s: it holds a secret of this host, and none may be in a job",
				    name);
	vec_each(variable, &task->env)
		if (is_secret_name(variable->name, strlen(variable->name)) ||
		    secrets_in(&arena, variable->value).len)
			return fail(err, "env: %s looks like a secret, and none may be in a job",
				    variable->name);
	vec_each(file, &task->files)
		if (is_secret_file(&arena, file->path, (const char *)file->content.ptr))
			return fail(err,
				    "files: %s is named like a secret, and none may be in a job",
				    file->path);
	return json_dumpb(task->json, NULL, 0, JSON_COMPACT) > LARGEST_PAYLOAD
		       ? fail(err, "a task for a cluster may have at most %s",
			      format_size(LARGEST_PAYLOAD).text)
		       : 0;
}

/* Hidden or not, git's objects have it. The tasks are no secret, only hidden where they can be. */
static const char *find_tracked_secret(struct arena *arena, const struct batch *batch,
				       const struct plan *plan)
{
	const struct share *share = plan->shares.at;
	string_list tracked = { 0 };
	vec_extend(arena, &tracked, &plan->tracked_secrets);
	vec_each(guard, &share->guards)
		if (guard->kind == GUARD_COMMITTED)
			vec_push(arena, &tracked, path_join(arena, share->source, guard->path));
	vec_each(path, &tracked)
		if (!text_equal(*path, batch->source))
			return *path;
	return NULL;
}

/* A clone's settings often hold the token with which it was made. */
static int check_git_settings(struct slice bundle, struct error *err)
{
	struct bundle_header header;
	struct slice name, content;
	while (bundle_header_decode(bundle, &header) && slice_skip(&bundle, BUNDLE_HEADER_LEN) &&
	       slice_take(&bundle, header.path_len, &name) &&
	       slice_take(&bundle, (size_t)header.size, &content)) {
		auto_arena struct arena arena = { 0 };
		const char *path = arena_printf(&arena, "/%.*s", (int)name.len, name.ptr);
		if (header.kind != BUNDLE_FILE || !strstr(path, ".git/") ||
		    !(text_ends(path, "/config") || text_ends(path, "/config.worktree")))
			continue;
		if (secrets_in(&arena,
			       arena_strndup(&arena, (const char *)content.ptr, content.len))
			    .len)
			return fail(
				err,
				"%s holds what looks like a credential, and none may be in a job; "
				"remove that, or add the folder to workspace.hide",
				path + 1);
	}
	return 0;
}

/* The baseline and the holds are this host's own, so a node has no say in what an export does. */
static int make_copy(struct arena *arena, const struct batch *batch, const struct run_spec *request,
		     const struct run *run, struct stage *stage, struct error *err)
{
	struct policy policy = *request->policy;
	struct plan plan = { .policy = &policy,
			     .state_path = batch->store.path,
			     .wants_listings = true };
	policy.mounts = (mount_list){ 0 };
	programs_add_places(arena, &plan.own_files);
	if (policy.file)
		vec_push(arena, &plan.own_files, policy.file);
	if (plan_make(arena, &plan, err) < 0)
		return -1;

	const char *tracked = find_tracked_secret(arena, batch, &plan);
	int status =
		tracked ? fail(err,
			       "git tracks %s, which is named like a secret, and none may be "
			       "in a job",
			       tracked)
			: stage_copy(arena, &plan, &batch->store, run, &request->seeds, stage, err);
	sweep_plan_close(&plan.sweep);
	return status;
}

/* Into a file with no name. It stays mapped for as long as this worker lives. */
static int pack(const struct batch *batch, const struct run *run, const char *folder,
		enum cargo_kind kind, struct cargo *cargo, struct error *err)
{
	const char *name = kind == CARGO_JUDGE ? "agent.judge.files" : "the workspace";
	auto_close int file =
		openat(run->dir, "outgoing", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0 || unlinkat(run->dir, "outgoing", 0) < 0)
		return fail_errno(err, "cannot pack %s", name);
	if (bundle_pack(folder, file, err) < 0)
		return -1;
	size_t len = (size_t)lseek(file, 0, SEEK_CUR);
	if (len > LARGEST_CARGO)
		return fail(
			err,
			"%s may have %s on a cluster; leave folders out with workspace.hide, or "
			"put them in an image or a mount of the nodes",
			name, format_size(LARGEST_CARGO).text);
	const void *bytes = mmap(NULL, len, PROT_READ, MAP_PRIVATE, file, 0);
	if (bytes == MAP_FAILED)
		return fail_errno(err, "cannot pack %s", name);
	cargo->bundles[kind] = (struct slice){ bytes, len };
	if (bytes_hold_known_secret(&batch->redactor, bytes, len))
		return fail(
			err,
			"a file of %s holds a secret of this host, and none may be in a job; %s",
			name, kind == CARGO_JUDGE ? "remove it" : "add it to workspace.hide");
	return check_git_settings(cargo->bundles[kind], err);
}

static int pack_folders(struct arena *arena, const struct batch *batch,
			const struct run_spec *request, const struct run *run, struct cargo *cargo,
			struct error *err)
{
	AUTO(stage_close) struct stage stage = NO_STAGE;
	const char *files = request->policy->agent.judge.files;
	const char *tree = arena_printf(arena, "%s/runs/%s/" STAGE_FOLDER "/" STAGE_TREE,
					batch->store.path, run->id);
	if (request->policy->workspace.path &&
	    (make_copy(arena, batch, request, run, &stage, err) < 0 ||
	     pack(batch, run, tree, CARGO_WORKSPACE, cargo, err) < 0))
		return -1;
	if (judge_check_files(batch->store.path, request->policy, err) < 0)
		return -1;
	return files ? pack(batch, run, path_real_so_far(arena, files), CARGO_JUDGE, cargo, err)
		     : 0;
}

static size_t count_parts(const struct cargo *cargo, int kind)
{
	return (cargo->bundles[kind].len + LARGEST_PAYLOAD - 1) / LARGEST_PAYLOAD;
}

int payload_send(struct arena *arena, const struct batch *batch, const struct batch_task *task,
		 const struct policy *derived, const struct run_spec *request,
		 const struct run *run, struct cargo *cargo, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (pack_folders(arena, batch, request, run, cargo, err) < 0)
		return -1;
	json_auto_t *payload =
		json_pack("{sssssssosososbsbsI}", "cordon", CORDON_VERSION, "batch",
			  batch->folder.id, "run", run->id, "policy", policy_freeze(arena, derived),
			  "task", json_deep_copy(task->json), "base", json_text(batch->base),
			  "workspace_stated", batch->is_workspace_stated, "discard",
			  batch->discards, "capture", (json_int_t)batch->capture_size);
	json_put(payload, "at", json_text(request->policy->workspace.at));
	/* The files are in the workspace already. */
	json_each_member(path, content, json_object_get(json_object_get(payload, "task"), "files"))
		json_string_set(content, "");
	cargo->is_in_parts = json_dumpb(payload, NULL, 0, JSON_COMPACT) +
				     cargo->bundles[CARGO_WORKSPACE].len +
				     cargo->bundles[CARGO_JUDGE].len >
			     LARGEST_PAYLOAD;
	if (cargo->is_in_parts)
		json_put(payload, "parts",
			 json_pack("[II]", (json_int_t)count_parts(cargo, CARGO_WORKSPACE),
				   (json_int_t)count_parts(cargo, CARGO_JUDGE)));
	json_add_line(&text, payload);
	return nomad_submit(request, slice_of(&text), cargo, err);
}

int payload_send_parts(struct cargo *cargo, const char *run, const struct placement *placed,
		       struct error *err)
{
	auto_arena struct arena arena = { 0 };
	uint64_t size;
	while (cargo->is_in_parts && cargo->kind < CARGO_KINDS) {
		const char *name =
			arena_printf(&arena, "%s.%zu", CARGO_NAME(cargo->kind), cargo->part);
		struct slice bytes = cargo->bundles[cargo->kind];
		if (cargo->part == count_parts(cargo, cargo->kind)) {
			cargo->kind++;
			cargo->part = 0;
		} else if (!cargo->sent_at) {
			slice_skip(&bytes, cargo->part * LARGEST_PAYLOAD);
			bytes.len = MIN(bytes.len, LARGEST_PAYLOAD);
			cargo->sent_at = steady_clock_ms();
			return nomad_submit_part(run, placed, name, bytes, err);
		} else if (nomad_size(placed->allocation, name, &size, err) == 0) {
			nomad_withdraw_part(run);
			cargo->sent_at = 0;
			cargo->part++;
		} else {
			return steady_clock_ms() - cargo->sent_at < PART_TIMEOUT_MS
				       ? 0
				       : fail(err, "a part of its files did not arrive in 5 "
						   "minutes; the "
						   "node needs `mv`, and room for a job of 17 MiB");
		}
	}
	return 0;
}
