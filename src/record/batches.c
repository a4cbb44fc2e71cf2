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
