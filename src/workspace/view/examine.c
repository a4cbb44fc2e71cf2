#include "workspace/view/examine.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/path.h"

enum {
	MOST_THREADS = 4,
	/* A thread that gets no processor holds up only this many. */
	TAKEN_AT_ONCE = 512
};

struct examination {
	int root;
	const original_list *entries;
	void (*visit)(const void *user, struct examiner *examiner, struct original *entry);
	const void *user;
	atomic_size_t next;
};

int examine(struct examiner *examiner, const char *path, struct stat *st)
{
	const char *name = path_name(path);
	size_t len = (size_t)(name - path);
	if (examiner->folder < 0 || strncmp(examiner->last, path, len) != 0 ||
	    strchr(examiner->last + len, '/')) {
		close_fd(&examiner->folder);
		auto_free char *parent = must_have(strndup(path, len ? len - 1 : 0));
		examiner->folder = cursor_open(&examiner->cursor, examiner->root, parent,
					       O_PATH | O_DIRECTORY);
		examiner->last = path;
	}
	return examiner->folder < 0 ? -1 : fstatat(examiner->folder, name, st, AT_SYMLINK_NOFOLLOW);
}

void examiner_close(struct examiner *examiner)
{
	close_fd(&examiner->folder);
	cursor_close(&examiner->cursor);
}

static void *take_entries(void *user)
{
	struct examination *all = user;
	struct examiner examiner = { all->root, -1 };
	size_t len = all->entries->len;
	for (size_t first; (first = atomic_fetch_add(&all->next, TAKEN_AT_ONCE)) < len;)
		for (size_t i = first; i < MIN(first + TAKEN_AT_ONCE, len); i++)
			all->visit(all->user, &examiner, &all->entries->at[i]);
	examiner_close(&examiner);
	return NULL;
}

void examine_all(int root, const original_list *entries,
		 void (*visit)(const void *user, struct examiner *examiner, struct original *entry),
		 const void *user)
{
	struct examination all = { root, entries, visit, user };
	pthread_t helpers[MOST_THREADS - 1];
	cpu_set_t cpus;
	int started = 0, count = entries->len <= EXAMINED_AT_ONCE ? 1
				 : sched_getaffinity(0, sizeof cpus, &cpus) < 0
					 ? MOST_THREADS
					 : MIN(CPU_COUNT(&cpus), MOST_THREADS);
	while (started < count - 1 &&
	       pthread_create(&helpers[started], NULL, take_entries, &all) == 0)
		started++;
	take_entries(&all);
	while (started)
		pthread_join(helpers[--started], NULL);
}
