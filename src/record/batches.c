#include "record/batches.h"

#include <stdio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

int batch_find(const struct store *store, const char *reference, struct batch_folder *batch,
	       struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list ids = { 0 };
	*batch = NO_BATCH_FOLDER;
	if (text_starts(reference, BATCH_PREFIX) && strlen(reference) > strlen(BATCH_PREFIX))
		list_folder(&arena, store->fd, BATCHES_FOLDER, &ids);
	vec_each(id, &ids) {
		if (!text_starts(*id, reference) || strlen(*id) != sizeof batch->id - 1)
			continue;
		if (*batch->id)
			return fail(err, "'%s' is the start of more than one batch's id",
				    reference);
		snprintf(batch->id, sizeof batch->id, "%s", *id);
	}
	if (!*batch->id)
		return 0;
	batch->dir = open_beneath(store->fd, path_join(&arena, BATCHES_FOLDER, batch->id),
				  O_RDONLY | O_DIRECTORY);
	return batch->dir < 0 ? fail_errno(err, "cannot open %s", batch->id) : 1;
}

bool batch_owner(const struct batch_folder *batch, pid_t *pid)
{
	struct flock lock = { .l_type = F_WRLCK };
	auto_close int file = openat(batch->dir, BATCH_LOCK, O_RDONLY | O_CLOEXEC);
	bool is_held = file >= 0 && fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
	*pid = is_held ? lock.l_pid : 0;
	return is_held;
}

void batch_folder_close(struct batch_folder *batch)
{
	close_fd(&batch->dir);
}

const char *task_folder(struct arena *arena, const char *id)
{
	auto_buf struct buf name = { 0 };
	for (const char *at = id; *at; at++)
		if ((uint8_t)*at >= 0x80 ||
		    strchr(at == id ? ALPHANUMERIC "_" : ALPHANUMERIC "._-", *at))
			buf_add_byte(&name, *at);
		else
			buf_printf(&name, "%%%02X", *at);
	return arena_strdup(arena, buf_text(&name));
}

struct journal_entry journal_entry_of(struct arena *arena, const json_t *line)
{
	const char *event = json_get_text(line, "event");
	const char *output = json_get_path(arena, line, "output");
	return (struct journal_entry){
		.event = text_equal(event, "batch.start")   ? JOURNAL_BATCH_START
			 : text_equal(event, "task.start")  ? JOURNAL_TASK_START
			 : text_equal(event, "task.end")    ? JOURNAL_TASK_END
			 : text_equal(event, "batch.pause") ? JOURNAL_PAUSE
							    : JOURNAL_OTHER,
		.task = json_get_text(line, "task"),
		.run = json_get_text(line, "run"),
		.outcome = json_get_text(line, "outcome"),
		.cause = cause_in(line),
		.number = (size_t)json_get_int(line, "number"),
		.tasks = (size_t)json_get_int(line, "tasks"),
		.output = output ? output : "",
	};
}

int journal_read(int dir, journal_visitor *visit, void *user, struct error *err)
{
	int fd = open_regular(dir, BATCH_JOURNAL, 0), status = 0;
	auto_free char *text = NULL;
	size_t cap = 0;
	if (fd < 0)
		return fail_errno(err, "cannot open the batch's journal");
	FILE *file = must_have(fdopen(fd, "r"));
	for (ssize_t len; status >= 0 && (len = getline(&text, &cap, file)) > 0;) {
		auto_arena struct arena arena = { 0 };
		json_auto_t *line =
			json_parse((struct slice){ (const uint8_t *)text, (size_t)len });
		struct journal_entry entry = journal_entry_of(&arena, line);
		status = line ? visit(user, &entry, err) : 0;
	}
	if (status >= 0 && !feof(file))
		status = fail_errno(err, "the batch's journal: cannot read it");
	fclose(file);
	return status;
}

static int note_run(void *runs, const struct journal_entry *entry, struct error *err)
{
	if (entry->event == JOURNAL_TASK_START)
		json_put(runs, entry->task, json_text(entry->run));
	return 0;
}

json_t *journal_last_runs(int dir, struct error *err)
{
	json_auto_t *runs = json_object();
	return journal_read(dir, note_run, runs, err) < 0 ? NULL : json_incref(runs);
}

int journal_write(int journal, const char *event, json_t *fields, struct error *err)
{
	auto_buf struct buf line = { 0 };
	json_auto_t *entry = json_pack("{sissss}", "v", BATCH_VERSION, "time",
				       format_moment(wall_clock_ms()).text, "event", event);
	json_object_update_new(entry, must_have(fields));
	json_add_line(&line, entry);
	if (write(journal, line.data, line.len) == (ssize_t)line.len)
		return 0;
	/* The part that was written must not swallow the next line. */
	if (write(journal, "\n", 1) == 1)
		errno = ENOSPC;
	return fail_errno(err, "cannot write the batch's journal");
}
