/* Memory that is released all at once. Running out of memory ends the process, and so the run. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/cleanup.h"

struct arena {
	struct arena_block *newest;
};

void *must_have(void *allocation) __attribute__((returns_nonnull));

void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *arena_strndup(struct arena *arena, const char *bytes, size_t len);
char *arena_strdup(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vprintf(struct arena *arena, const char *format, va_list args) PRINTF_LIKE(2, 0);
void arena_free(struct arena *arena);
#define auto_arena AUTO(arena_free)

/* A growing array in an arena. A zeroed element always follows the last, as argv needs. */
#define VEC(type) \
	struct { \
		type *at; \
		size_t len, cap; \
	}
void *vec_grow(struct arena *arena, void *items, size_t len, size_t *cap, size_t item_size);
#define vec_push(arena, vec, ...) \
	do { \
		(vec)->at = vec_grow(arena, (void *)(vec)->at, (vec)->len, &(vec)->cap, \
				     sizeof(__typeof__(*(vec)->at))); \
		(vec)->at[(vec)->len] = (__VA_ARGS__); \
		(vec)->len++; \
	} while (0)
#define vec_each(item, vec) \
	for (__auto_type(item) = (vec)->at; (item) && (item) < (vec)->at + (vec)->len; (item)++)
#define vec_extend(arena, vec, from) \
	vec_each(extension, from) \
	vec_push(arena, vec, *extension)
#define vec_any(item, vec, ...) ANY(vec_each(item, vec), __VA_ARGS__)
#define vec_sort(vec, compare) \
	do { \
		if ((vec)->len > 1) \
			qsort((void *)(vec)->at, (vec)->len, sizeof(__typeof__(*(vec)->at)), \
			      compare); \
	} while (0)

typedef VEC(const char *) string_list;

bool list_has(const string_list *list, const char *text);
void list_add_once(struct arena *arena, string_list *list, const char *text);
/* Appends a text that is made as by printf. */
void list_printf(struct arena *arena, string_list *list, const char *format, ...) PRINTF_LIKE(3, 4);
int compare_strings(const void *left, const void *right);
int compare_folded(const void *left, const void *right); /* in any case */
