#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/cli.h"
#include "record/result.h"
#include "sandbox/recover.h"
#include "workspace/scan/held.h"
#include "workspace/view/stage.h"

enum {
	COMMAND_WIDTH = 60,
	WORKSPACE_WIDTH = 40 /* a longer one is shown whole, and moves its command */
};

struct row {
	const char *started; /* first, so that compare_strings orders rows by it */
	json_t *fields;
};

static json_t *field_or_null(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);
	return value ? json_incref(value) : json_null();
}

static json_t *describe(const struct store *store, const char *id, bool all)
{
	AUTO(run_close) struct run run = NO_RUN;
	pid_t pid;
	bool running = live_owner(store, id, &pid);
	if ((!running && !all) || run_open(store, id, &run) < 0)
		return NULL;
	json_auto_t *start = audit_first_event(&run);
	/* One that has gone meanwhile was never a run either. */
	if (!start && (live_is_warm(store, id) ||
		       faccessat(store->fd, entry_path("runs", id).text, F_OK, 0) < 0))
		return NULL;
	json_auto_t *result = running ? NULL : json_read_file(run.dir, RESULT_FILE);
	json_t *row =
		json_pack("{soss}", "id", json_text(id), "state", running ? "running" : "finished");
	json_put(row, "name", field_or_null(start, "name"));
	json_put(row, "batch", field_or_null(start, "batch"));
	if (json_object_get(start, "peer_of"))
		json_put(row, "peer",
			 json_pack("{ssss}", "of", json_get_text(start, "peer_of"), "name",
				   json_get_text(json_object_get(start, "self"), "name")));
	json_object_set(row, "judge_of", json_object_get(start, "judge_of"));
	json_object_set(row, SERVED_NOTE, json_object_get(start, SERVED_NOTE));
	json_put(row, "started", field_or_null(start, "time"));
	json_put(row, "argv", field_or_null(start, "argv"));
	json_put(row, "tier", field_or_null(start, "tier"));
	json_object_set(row, "host", json_object_get(start, "host"));
	json_put(row, "workspace", field_or_null(json_object_get(start, "workspace"), "path"));
	json_put(row, "outcome", field_or_null(result, "outcome"));
	json_put(row, "exit_code", field_or_null(result, "exit_code"));
	held_list held = { 0 };
	struct error ignored;
	auto_arena struct arena arena = { 0 };
	held_read(&arena, &run, &held, &ignored);
	json_put(row, "changes_wait",
		 running ? json_null() : json_boolean(held.len || run_has_stage(&run)));
	return row;
}

static const char *shown_workspace(struct arena *arena, const json_t *row)
{
	const char *path = json_get_text(row, "workspace"), *home = path_from_env("HOME");
	const char *below = home && *path ? path_within(home, path) : NULL;
	return below ? path_join(arena, "~", below) : *path ? path : "-";
}

/* With a width, it has the columns of --all. */
static const char *places(struct arena *arena, int width, const char *changes,
			  const char *workspace)
{
	return width ? arena_printf(arena, "%-7s  %-*s  ", changes, width, workspace) : "";
}

static void print_row(struct arena *arena, const json_t *row, int workspace_width)
{
	const char *command = shown_command(arena, row), *outcome = json_get_text(row, "outcome");
	const json_t *batch = json_object_get(row, "batch"), *peer = json_object_get(row, "peer");
	if (peer)
		command = arena_printf(arena, "(peer %s/%s)", json_get_text(peer, "of"),
				       json_get_text(peer, "name"));
	if (json_object_get(row, SERVED_NOTE))
		command = "(for another machine)";
	if (json_object_get(row, "judge_of"))
		command = arena_printf(arena, "(judge of %s)", json_get_text(row, "judge_of"));
	if (json_object_get(row, "host"))
		command = arena_printf(arena, "(on %s) %s", json_get_text(row, "host"), command);
	const char *name = json_is_object(batch)
				   ? arena_printf(arena, "%.12s", json_get_text(batch, "id"))
				   : json_get_text(row, "name");
	int width = (int)strnlen(command, COMMAND_WIDTH);
	while (width && (command[width] & 0xc0) == 0x80)
		width--;
	print_line("%-12s  %-12s  %-9s  %-19.19s  %s%.*s%s", json_get_text(row, "id"),
		   *name ? name : "-", *outcome ? outcome : json_get_text(row, "state"),
		   json_get_text(row, "started"),
		   places(arena, workspace_width, json_get_bool(row, "changes_wait") ? "wait" : "-",
			  shown_workspace(arena, row)),
		   width, command, command[width] ? "..." : "");
}

int command_ps(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	bool all = call->values[OPTION_ALL];
	string_list ids = { 0 };
	VEC(struct row) rows = { 0 };
	if (open_state(call, &store, err) < 0)
		return -1;
	if (list_folder(call->arena, store.fd, all ? "runs" : "live", &ids) < 0)
		return fail_errno(err, "cannot list the runs in %s", store.path);
	vec_each(id, &ids) {
		json_t *fields = strlen(*id) == RUN_ID_LEN ? describe(&store, *id, all) : NULL;
		if (fields)
			vec_push(call->arena, &rows,
				 (struct row){ json_get_text(fields, "started"), fields });
	}
	vec_sort(&rows, compare_strings);

	int width = all ? (int)strlen("WORKSPACE") : 0;
	vec_each(row, &rows)
		width = all ? MAX(width, (int)strnlen(shown_workspace(call->arena, row->fields),
						      WORKSPACE_WIDTH))
			    : 0;
	json_auto_t *list = json_array();
	if (!call->values[OPTION_JSON])
		print_line("%-12s  %-12s  %-9s  %-19s  %s%s", "ID", "NAME", "STATE",
			   "STARTED (UTC)", places(call->arena, width, "CHANGES", "WORKSPACE"),
			   "COMMAND");
	vec_each(row, &rows) {
		json_push(list, row->fields);
		if (!call->values[OPTION_JSON])
			print_row(call->arena, row->fields, width);
	}
	if (call->values[OPTION_JSON])
		json_print(list);
	return 0;
}
