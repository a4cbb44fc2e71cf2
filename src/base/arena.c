#include "base/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"

#define HUGE_PAGE ((size_t)2 << 20)

/* One malloc for each allocation, so that the sanitizers see every boundary. */
struct arena_block {
	struct arena_block *older;
	max_align_t bytes[];
};

void *must_have(void *allocation)
{
	if (allocation)
		return allocation;
	fputs("cordon: out of memory\n", stderr);
	_exit(EXIT_REFUSED);
}

void *arena_alloc(struct arena *arena, size_t size)
{
	struct arena_block *block =
		must_have(size < SIZE_MAX / 2 ? calloc(1, sizeof *block + size) : NULL);
	block->older = arena->newest;
	arena->newest = block;
	return block->bytes;
}

char *arena_strndup(struct arena *arena, const char *bytes, size_t len)
{
	char *copy = arena_alloc(arena, len + 1);
	if (len)
		memcpy(copy, bytes, len);
	return copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
	return arena_strndup(arena, text, strlen(text));
}

char *arena_vprintf(struct arena *arena, const char *format, va_list args)
{
	auto_free char *text = NULL;
	int len = vasprintf(&text, format, args);
	return arena_strndup(arena, must_have(len < 0 ? NULL : text), (size_t)len);
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	char *text = arena_vprintf(arena, format, args);
	va_end(args);
	return text;
}

void arena_free(struct arena *arena)
{
	while (arena->newest) {
		struct arena_block *block = arena->newest;
		arena->newest = block->older;
		free(block);
	}
}

/* A list as long as a large workspace is slow to fill, fork and free in small pages. */
static void prefer_huge_pages(char *bytes, size_t size)
{
	size_t ahead = -(uintptr_t)bytes % HUGE_PAGE;
	if (size >= 2 * HUGE_PAGE)
		madvise(bytes + ahead, (size - ahead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void *vec_grow(struct arena *arena, void *items, size_t len, size_t *cap, size_t item_size)
{
	if (len + 2 <= *cap)
		return items;
	*cap = *cap ? *cap * 2 : 8;
	void *larger = arena_alloc(arena, *cap * item_size);
	prefer_huge_pages(larger, *cap * item_size);
	if (len)
		memcpy(larger, items, len * item_size);
	return larger;
}

bool list_has(const string_list *list, const char *text)
{
	return vec_any(item, list, strcmp(*item, text) == 0);
}

void list_add_once(struct arena *arena, string_list *list, const char *text)
{
	if (!list_has(list, text))
		vec_push(arena, list, text);
}

void list_printf(struct arena *arena, string_list *list, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vec_push(arena, list, arena_vprintf(arena, format, args));
	va_end(args);
}

int compare_strings(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

int compare_folded(const void *left, const void *right)
{
	return strcasecmp(*(const char *const *)left, *(const char *const *)right);
}
