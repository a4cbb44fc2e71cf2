/* A task's image, Compose file, judge and limits: the batch's policy is read again with those. */
#include "base/path.h"
#include "base/text.h"
#include "compose/compose.h"
#include "policy/keys.h"
#include "programs/batch/batch.h"
#include "programs/batch/frozen.h"
#include "runtime/runtime.h"

static const struct limit *limit_in(const struct policy *policy, const struct key *key)
{
	return text_starts(key->name, LIMITS_SECTION)
		       ? (const struct limit *)((const char *)policy + key->offset)
		       : NULL;
}

/* For a Compose file, without what only follows from defaults, so that it acts as the flag does. */
static json_t *stated_values(const struct batch *batch, const struct batch_task *task)
{
	const struct policy *base = &batch->policy;
	json_t *values = policy_to_json(base), *workspace = json_object_get(values, "workspace");
	if (!task->compose)
		return values;
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++)
		if (limit_in(base, key) && !limit_in(base, key)->stated)
			json_object_del(json_object_get(values, "limits"),
					key->name + strlen(LIMITS_SECTION));
	json_object_del(json_object_get(values, "image"), "digest");
	if (!base->workspace.path || text_equal(base->workspace.at, base->workspace.path))
		json_object_del(workspace, "at");
	if (task->workspace || !batch->is_workspace_stated) {
		json_object_del(workspace, "path");
		json_object_del(workspace, "mode");
	}
	return values;
}

static void set(struct arena *arena, const struct batch *batch, const char *key,
		const json_t *value, struct policy_source *source)
{
	auto_buf struct buf text = { 0 };
	if (!value || json_is_null(value))
		return;
	json_add_line(&text, value);
	vec_push(arena, &source->overrides,
		 (struct override){ OVERRIDE_SET, "the task", "",
				    arena_printf(arena, "%s=%s", key, text.data), batch->base });
}

static int describe_task(struct arena *arena, const struct batch *batch,
			 const struct batch_task *task, struct policy_source *source,
			 struct error *err)
{
	const char *file;
	set(arena, batch, "image.digest", json_object_get(task->json, "image"), source);
	set(arena, batch, "agent.judge", task->judge, source);
	json_each_member(name, value, task->limits) {
		if (!text_only(name, LOWER_CASE "_"))
			return fail(err, "limits: there is no limit '%.100s'", name);
		set(arena, batch, arena_printf(arena, LIMITS_SECTION "%s", name), value, source);
	}
	if (!task->compose)
		return 0;
	if (batch->policy.self.name)
		return fail(err, "compose: the policy is made from a Compose file, or has `self`");
	if (read_host_path(arena, batch->base, task->compose, &file, err) < 0)
		return fail_within(err, "compose");
	set(arena, batch, "workspace.path", json_object_get(task->json, "workspace"), source);
	compose_amend(arena, source, file, task->service);
	return 0;
}

static int check_lowered(const struct policy *base, const struct policy *policy, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++) {
		const struct limit *most = limit_in(base, key);
		if (!most || !most->value || limit_in(policy, key)->value <= most->value)
			continue;
		json_auto_t *shown = key->type->show(key, most);
		return fail(err, "%s: a task can only lower the policy's %s", key->name,
			    json_is_string(shown)
				    ? json_string_value(shown)
				    : arena_printf(&arena, "%.12g", json_number_value(shown)));
	}
	uint64_t most = MAX(base->agent.judge.timeout.value, base->limits.timeout.value);
	return policy->agent.judge.timeout.value > most
		       ? fail(err, "judge.timeout: it can be at most the policy's %s",
			      format_duration(most).text)
		       : 0;
}

void keep_judges_time(const struct policy *base, struct policy *policy)
{
	struct judge_policy *judge = &policy->agent.judge;
	if (judge->argv.len && !judge->timeout.value &&
	    policy->limits.timeout.value < base->limits.timeout.value)
		judge->timeout = base->limits.timeout;
}

int check_nothing_shared(const struct policy *policy, struct error *err)
{
	if (policy_writes_workspace(policy))
		return fail(err,
			    "each task needs a workspace that no other can see, so it cannot "
			    "be %s; use staged or empty for workspace.mode",
			    workspace_mode_names[policy->workspace.mode]);
	if (policy->home)
		return fail(err, "the tasks would share the home '%s'; remove `home`",
			    policy->home);
	if (policy->cache)
		return fail(err, "the tasks would share a cache; remove `cache`");
	vec_each(mount, &policy->mounts)
		if (mount->write)
			return fail_at(mount->grant.source, err,
				       "the tasks would share the writable mount %s; mount it "
				       "read-only, and take results out with `cordon export`",
				       mount->path);
	if (policy->network.publish.len)
		return fail(err, "the tasks would share the host's port %u; remove network.publish",
			    policy->network.publish.at[0].outside);
	return 0;
}

int derive_for_task(struct arena *arena, const struct batch *batch, const struct batch_task *task,
		    struct policy *policy, struct error *err)
{
	const struct policy *base = &batch->policy;
	struct policy_source source = { 0 };
	*policy = *base;
	if (batch->is_on_node || (!task->image && !task->compose && !task->judge && !task->limits))
		return 0;
	json_auto_t *values = stated_values(batch, task);
	frozen_add_values(arena, batch->frozen, values, &source);
	if (describe_task(arena, batch, task, &source, err) < 0 ||
	    policy_load(arena, all_runtimes, &source, policy, err) < 0 ||
	    check_lowered(base, policy, err) < 0 || check_nothing_shared(policy, err) < 0)
		return -1;
	if (!task->compose)
		frozen_restore_unstated(batch->frozen, task->limits, policy);
	if (!policy->agent.judge.timeout.value && policy->agent.judge.argv.len)
		policy->agent.judge.timeout = base->agent.judge.timeout;
	keep_judges_time(base, policy);
	/* No key shows these. */
	policy->file = base->file;
	memcpy(policy->file_sha256, base->file_sha256, sizeof policy->file_sha256);
	policy->model = base->model;
	policy->network.parent_proxy = base->network.parent_proxy;
	policy->agent.is_ruled = base->agent.is_ruled;
	policy->credential_files = base->credential_files;
	vec_each(file, &policy->amended_from)
		if (list_has(&policy->credential_files, *file))
			return fail(err, "the Compose file reads %s, which holds a credential",
				    *file);
	return task->judge && batch->discards
		       ? fail(err, "judge: it needs the task's files, so --discard cannot be used")
		       : 0;
}
