/* The calls of Nomad's API that a batch needs, each made by cordon-nomad. */
#include <limits.h>
#include <sys/mman.h>

#include "base/base64.h"
#include "base/programs.h"
#include "base/text.h"
#include "base/tool.h"
#include "programs/batch/cluster.h"

#define LARGEST_REPLY (16 * MIB)
#define NANOSECONDS 1000000000LL
#define MOVER_MEMORY (16 * MIB)
#define GROUP "task"
#define NEVER_REPLACED_S (365 * 86400LL)
enum {
	ALLOCATION_ID_LEN = 36,
	KILL_TIMEOUT_S = 30,
	CALL_TIMEOUT_MS = 30000,
	SLOWEST_BYTES_PER_MS = 16,
	PROCESSOR_MHZ = 100
};

/* Without an end, a reply that trickles would hold up its task, and `stop`, for ever. */
static int timeout_for(uint64_t bytes)
{
	uint64_t ms = CALL_TIMEOUT_MS + bytes / SLOWEST_BYTES_PER_MS / 1000 * 1000;
	return ms < INT_MAX ? (int)ms : INT_MAX;
}

/* Takes over body, which may be NULL. len is that of the reply, or 0 for a short one of any. */
static int call(const char *method, const char *path, json_t *body, uint64_t len, int out,
		struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	auto_close int input = memfd_create("request", MFD_CLOEXEC);
	struct program program;
	if (body)
		json_add_line(&text, body);
	json_decref(body);
	if (out < 0 || pwrite(input, buf_text(&text), text.len, 0) != (ssize_t)text.len)
		return fail_errno(err, "cannot call Nomad");
	if (program_open(&arena, "cordon-nomad", &program, err) < 0)
		return -1;
	close(program.fd);
	/* Its folder is where a relative NOMAD_CACERT starts. */
	struct tool tool = { .folder = ".",
			     .output = out,
			     .input = &input,
			     .is_apart = true,
			     .timeout_ms = timeout_for(text.len + len) };
	tool_add(&arena, &tool, program.path, method, path,
		 arena_printf(&arena, "%llu", (unsigned long long)(len ? len : LARGEST_REPLY)));
	if (tool_run(&tool, err) == 0)
		return 0;
	if (err->code == ETIMEDOUT)
		return fail(err, "Nomad: the reply took more than %s",
			    format_duration((uint64_t)tool.timeout_ms).text);
	const char *own_words = strstr(err->text, "cordon: ");
	return fail(err, "Nomad: %s",
		    arena_strdup(&arena, own_words ? own_words + strlen("cordon: ") : err->text));
}

static json_t *ask(const char *method, const char *path, json_t *body, struct error *err)
{
	auto_close int reply = memfd_create("reply", MFD_CLOEXEC);
	if (call(method, path, body, 0, reply, err) < 0)
		return NULL;
	json_t *answer = json_read_file(AT_FDCWD, fd_path(reply).text);
	if (!answer)
		error_format(err, 0, "what answers at NOMAD_ADDR is not Nomad");
	return answer;
}

/* Takes over config and files. */
static json_t *describe_task(json_t *config, json_t *files, int megahertz, uint64_t memory)
{
	return json_pack("{sssssososIsss{sisI}s{sisi}}", "Name", GROUP, "Driver", "raw_exec",
			 "Config", config, "Templates", files, "KillTimeout",
			 KILL_TIMEOUT_S * NANOSECONDS, "KillSignal", "SIGTERM", "Resources", "CPU",
			 megahertz, "MemoryMB", (json_int_t)(memory / MIB + 1), "LogConfig",
			 "MaxFiles", 1, "MaxFileSizeMB", 1);
}

static json_t *describe_node_task(const struct policy *policy, json_t *files)
{
	return describe_task(json_pack("{sss[ssss]}", "command", "${meta.cordon}", "args", "batch",
				       "--engine", NODE_ENGINE, "${NOMAD_TASK_DIR}"),
			     files, PROCESSOR_MHZ, capacity_for_one(policy));
}

/* Without Disconnect, Nomad replaces a lost node's work even when it may not reschedule. */
static json_t *describe_job(const char *id, json_t *task)
{
	json_t *group =
		json_pack("{sssis{siss}s{sisb}s{sIsb}s[o]}", "Name", GROUP, "Count", 1,
			  "RestartPolicy", "Attempts", 0, "Mode", "fail", "ReschedulePolicy",
			  "Attempts", 0, "Unlimited", false, "Disconnect", "LostAfter",
			  NEVER_REPLACED_S * NANOSECONDS, "Replace", false, "Tasks", task);
	return must_have(json_pack("{s{sssssss[s]s[{ssss}]s[o]}}", "Job", "ID", id, "Type", "batch",
				   "NodePool", "all", "Datacenters", "*", "Constraints", "LTarget",
				   "${meta.cordon}", "Operand", "is_set", "TaskGroups", group));
}

int nomad_check(const struct policy *policy, struct error *err)
{
	json_auto_t *plan =
		ask("POST", "/v1/job/cordon-trial/plan",
		    describe_job("cordon-trial", describe_node_task(policy, json_array())), err);
	const json_t *unplaced = json_object_get(json_object_get(plan, "FailedTGAllocs"), GROUP);
	if (!plan)
		return fail_adding(err, "check NOMAD_ADDR, NOMAD_TOKEN and NOMAD_CACERT");
	if (unplaced && !json_get_int(unplaced, "NodesExhausted"))
		return fail(err,
			    "no ready node of the cluster has raw_exec enabled and the path of "
			    "cordon in meta.cordon");
	if (unplaced)
		say("no node has room for %s now, so the tasks wait; a lower --memory may fit",
		    format_size(policy->limits.memory.value).text);
	return 0;
}

/* In base64, nothing of it can be taken for a template's own words. */
static json_t *describe_file(struct arena *arena, const char *name, struct slice bytes)
{
	return json_pack("{ssssssss}", "DestPath", arena_printf(arena, "local/%s", name),
			 "EmbeddedTmpl", base64_of(arena, bytes, false), "ChangeMode", "noop",
			 "Perms", "0600");
}

int nomad_submit(const struct run_spec *request, struct slice task, const struct cargo *cargo,
		 struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_t *files = json_pack("[o]", describe_file(&arena, PAYLOAD_TASK, task));
	for (int kind = 0; kind < CARGO_KINDS && !cargo->is_in_parts; kind++)
		if (cargo->bundles[kind].len)
			json_push(files,
				  describe_file(&arena, CARGO_NAME(kind), cargo->bundles[kind]));
	json_t *body = describe_job(arena_printf(&arena, "cordon-%s", request->id),
				    describe_node_task(request->policy, files));
	json_put(json_object_get(body, "Job"), "Meta",
		 json_pack("{ssss}", "batch", request->batch, "task", request->task));
	json_auto_t *answer = ask("POST", "/v1/jobs", body, err);
	return answer ? 0 : -1;
}

/* Allocations lie side by side on a node, and raw_exec keeps none from another. */
int nomad_submit_part(const char *run, const struct placement *placed, const char *name,
		      struct slice bytes, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_t *config =
		json_pack("{sss[so]}", "command", "mv", "args", "${NOMAD_TASK_DIR}/part",
			  json_sprintf("${NOMAD_ALLOC_DIR}/../../%s/alloc/" ANSWER_FOLDER "/%s",
				       placed->allocation, name));
	json_t *body = describe_job(
		arena_printf(&arena, "cordon-%s-part", run),
		describe_task(config, json_pack("[o]", describe_file(&arena, "part", bytes)), 1,
			      MOVER_MEMORY));
	json_push(json_object_get(json_object_get(body, "Job"), "Constraints"),
		  json_pack("{ssssso}", "LTarget", "${node.unique.id}", "Operand", "=", "RTarget",
			    json_text(placed->node_id)));
	json_auto_t *answer = ask("POST", "/v1/jobs", body, err);
	return answer ? 0 : -1;
}

json_t *nomad_allocations(const char *run, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	return ask("GET", arena_printf(&arena, "/v1/job/cordon-%s/allocations", run), NULL, err);
}

const char *nomad_state(struct arena *arena, const json_t *allocations, struct placement *placed)
{
	json_each(one, allocations) {
		const char *id = json_get_text(one, "ID");
		if (!placed->allocation && strlen(id) == ALLOCATION_ID_LEN &&
		    text_only(id, DIGITS "abcdef-")) {
			placed->allocation = arena_strdup(placed->arena, id);
			placed->node = arena_printf(placed->arena, "%.100s",
						    json_get_text(one, "NodeName"));
			placed->node_id =
				arena_printf(placed->arena, "%.100s", json_get_text(one, "NodeID"));
		}
		if (!placed->allocation || !text_equal(id, placed->allocation))
			continue;
		const json_t *events = json_object_get(
			json_object_get(json_object_get(one, "TaskStates"), "task"), "Events");
		const char *said = "";
		for (size_t i = 0; i < json_array_size(events); i++)
			if (text_equal(json_get_text(json_array_get(events, i), "Type"),
				       "Terminated") ||
			    text_ends(json_get_text(json_array_get(events, i), "Type"), "Failure"))
				said = json_get_text(json_array_get(events, i), "DisplayMessage");
		return arena_printf(arena, "%.20s%s%.300s", json_get_text(one, "ClientStatus"),
				    *said ? ": " : "", said);
	}
	return placed->allocation ? "removed" : "";
}

int nomad_signal(const char *allocation, int number, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *answer =
		ask("POST", arena_printf(&arena, "/v1/client/allocation/%s/signal", allocation),
		    json_pack("{ssso}", "Task", GROUP, "Signal",
			      json_sprintf("SIG%s", sigabbrev_np(number))),
		    err);
	return answer ? 0 : -1;
}

static const char *answer_path(struct arena *arena, const char *verb, const char *allocation,
			       const char *name)
{
	return arena_printf(arena, "/v1/client/fs/%s/%s?path=alloc/" ANSWER_FOLDER "/%s", verb,
			    allocation, name);
}

int nomad_size(const char *allocation, const char *name, uint64_t *size, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *facts = ask("GET", answer_path(&arena, "stat", allocation, name), NULL, err);
	*size = (uint64_t)json_get_int(facts, "Size");
	return facts ? 0 : -1;
}

/* Nomad sends a failure to read as if it were content, so only the length shows one. */
int nomad_read(const char *allocation, const char *name, uint64_t offset, uint64_t len, int out,
	       struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *path = arena_printf(&arena, "%s&offset=%llu&limit=%llu",
					answer_path(&arena, "readat", allocation, name),
					(unsigned long long)offset, (unsigned long long)len);
	if (len && call("GET", path, NULL, len, out, err) < 0)
		return -1;
	return lseek(out, 0, SEEK_CUR) == (off_t)len && lseek(out, 0, SEEK_SET) == 0
		       ? 0
		       : fail(err, "Nomad: the reply was cut short");
}

void nomad_withdraw(const char *run)
{
	auto_arena struct arena arena = { 0 };
	struct error err;
	json_auto_t *answer = ask(
		"DELETE", arena_printf(&arena, "/v1/job/cordon-%s?purge=true", run), NULL, &err);
	if (!answer)
		say("%s; `nomad job stop -purge cordon-%s` removes what may be left", err.text,
		    run);
}

void nomad_withdraw_part(const char *run)
{
	auto_arena struct arena arena = { 0 };
	nomad_withdraw(arena_printf(&arena, "%s-part", run));
}
