/* Myers's search from both ends, in linear space. The workload chooses the texts. */
#include "workspace/apply/hunks.h"

#include <sodium.h>
#include <string.h>

#include "base/arena.h"

enum {
	CONTEXT = 3,
	/* A search gives up at this many steps divided by the lines, within the two bounds. */
	STEP_BUDGET = 1 << 28,
	FEWEST_STEPS = 32,
	MOST_STEPS = 4096
};

struct text {
	const uint8_t *bytes;
	int count;
	uint32_t *starts; /* of each line, and of the end */
	bool *is_changed;
	/* The lines that the search must place: a number for the content, and the line. */
	int *kinds, *lines, open;
};

struct search {
	struct text old, new;
	int most_steps;
	int *reached[2]; /* from each end, by diagonal: how many old lines are passed */
};

/* Ranges of the open lines. */
struct box {
	int old, old_end, new, new_end;
};

struct point {
	int old, new;
};

static struct text split_lines(struct arena *arena, struct slice bytes)
{
	struct text text = { bytes.ptr };
	for (size_t at = 0; at < bytes.len; at++)
		text.count += bytes.ptr[at] == '\n' || at + 1 == bytes.len;
	size_t room = (size_t)text.count + 1;
	text.starts = arena_alloc(arena, room * sizeof *text.starts);
	text.is_changed = arena_alloc(arena, room * sizeof *text.is_changed);
	text.kinds = arena_alloc(arena, room * sizeof *text.kinds);
	text.lines = arena_alloc(arena, room * sizeof *text.lines);
	for (size_t at = 0, line = 0; at < bytes.len; at++)
		if (bytes.ptr[at] == '\n' || at + 1 == bytes.len)
			text.starts[++line] = (uint32_t)at + 1;
	return text;
}

static struct slice line_of(const struct text *text, int line)
{
	return (struct slice){ text->bytes + text->starts[line],
			       text->starts[line + 1] - text->starts[line] };
}

static bool same_line(struct slice left, struct slice right)
{
	return left.len == right.len && memcmp(left.ptr, right.ptr, left.len) == 0;
}

/* The slot of the old line with this content, or a free one. A slot holds the line plus one. */
static int *find_slot(int *slots, size_t size, const struct text *old, struct slice line)
{
	static uint8_t key[crypto_shorthash_KEYBYTES];
	static bool has_key;
	uint64_t hash;
	if (!has_key)
		randombytes_buf(key, sizeof key);
	has_key = true;
	crypto_shorthash((uint8_t *)&hash, line.ptr, line.len, key);
	while (slots[hash % size] && !same_line(line_of(old, slots[hash % size] - 1), line))
		hash++;
	return &slots[hash % size];
}

static void open_line(struct text *text, int line, int kind)
{
	text->is_changed[line] = !kind;
	text->kinds[text->open] = kind;
	text->lines[text->open] = line;
	text->open += kind != 0;
}

/* A common start and end need no search, and neither does a line that only one side has. */
static void choose_open_lines(struct text *old, struct text *new)
{
	auto_arena struct arena arena = { 0 };
	int first = 0, old_end = old->count, new_end = new->count;
	while (first < MIN(old_end, new_end) && same_line(line_of(old, first), line_of(new, first)))
		first++;
	for (; first < MIN(old_end, new_end) &&
	       same_line(line_of(old, old_end - 1), line_of(new, new_end - 1));
	     new_end--)
		old_end--;
	size_t size = 2 * (size_t)(old_end - first) + 1;
	int *slots = arena_alloc(&arena, size * sizeof *slots);
	bool *is_shared = arena_alloc(&arena, (size_t)old_end + 1);
	for (int line = first; line < old_end; line++) {
		int *slot = find_slot(slots, size, old, line_of(old, line));
		*slot = *slot ? *slot : line + 1;
		old->kinds[line] = *slot;
	}
	for (int line = first; line < new_end; line++) {
		int kind = *find_slot(slots, size, old, line_of(new, line));
		is_shared[kind] = true;
		open_line(new, line, kind);
	}
	for (int line = first; line < old_end; line++)
		open_line(old, line, is_shared[old->kinds[line]] ? old->kinds[line] : 0);
}

/* The place that lies so many lines into the box, from its start or from its end. */
static struct point point_in(const struct box *box, bool from_end, int old, int new)
{
	return from_end ? (struct point){ box->old_end - old, box->new_end - new }
			: (struct point){ box->old + old, box->new + new };
}

/* How many old lines a path with that many changes can pass on the diagonal, or -1. */
static int advance(const struct search *search, const struct box *box, bool from_end, int steps,
		   int diagonal)
{
	const int *reached = search->reached[from_end];
	int width = box->old_end - box->old, height = box->new_end - box->new, old = steps ? -1 : 0;
	if (diagonal > -steps && reached[diagonal - 1] >= 0 && reached[diagonal - 1] < width)
		old = reached[diagonal - 1] + 1;
	if (diagonal < steps && reached[diagonal + 1] - diagonal <= height)
		old = MAX(old, reached[diagonal + 1]);
	for (; old >= 0 && old < width && old - diagonal < height; old++) {
		struct point at = point_in(box, from_end, old, old - diagonal);
		if (search->old.kinds[at.old - from_end] != search->new.kinds[at.new - from_end])
			break;
	}
	return old;
}

/* A place on a shortest path, or if that is too long, the furthest that either end has got. */
static struct point find_middle(struct search *search, const struct box *box)
{
	int width = box->old_end - box->old, skew = width - (box->new_end - box->new), most = 0;
	struct point furthest = { 0 };
	for (int turn = 0; turn < 2 * search->most_steps; turn++) {
		int steps = turn / 2, other_steps = (turn + 1) / 2 - 1;
		bool from_end = turn % 2;
		for (int diagonal = steps; diagonal >= -steps; diagonal -= 2) {
			int old = advance(search, box, from_end, steps, diagonal);
			int facing = skew - diagonal;
			search->reached[from_end][diagonal] = old;
			if (old < 0)
				continue;
			struct point at = point_in(box, from_end, old, old - diagonal);
			if (abs(facing) <= other_steps && (facing + other_steps) % 2 == 0 &&
			    old + search->reached[!from_end][facing] >= width)
				return at;
			if (2 * old - diagonal > most) {
				most = 2 * old - diagonal;
				furthest = at;
			}
		}
	}
	return furthest;
}

static void trim(const struct search *search, struct box *box)
{
	const int *old = search->old.kinds, *new = search->new.kinds;
	for (; box->old < box->old_end && box->new < box->new_end &&old[box->old] == new[box->new];
	     box->new ++)
		box->old++;
	for (; box->old < box->old_end &&
	       box->new < box->new_end &&old[box->old_end - 1] == new[box->new_end - 1];
	     box->new_end--)
		box->old_end--;
}

/* It recurses into the smaller part, which keeps the stack shallow. */
static void mark_changes(struct search *search, struct box box)
{
	for (trim(search, &box); box.old < box.old_end && box.new < box.new_end;
	     trim(search, &box)) {
		struct point at = find_middle(search, &box);
		struct box parts[] = { { box.old, at.old, box.new, at.new },
				       { at.old, box.old_end, at.new, box.new_end } };
		bool is_first_larger = at.old - box.old + at.new - box.new >
				       box.old_end - at.old + box.new_end - at.new;
		mark_changes(search, parts[is_first_larger]);
		box = parts[!is_first_larger];
	}
	for (int at = box.old; at < box.old_end; at++)
		search->old.is_changed[search->old.lines[at]] = true;
	for (int at = box.new; at < box.new_end; at++)
		search->new.is_changed[search->new.lines[at]] = true;
}

static int end_of_change(const struct text *text, int line)
{
	while (text->is_changed[line])
		line++;
	return line;
}

/*
 * A block that is added or removed between equal lines could be shown at several places. It goes to
 * the last, as is usual, unless it replaces something.
 */
static void slide_down(struct text *text, const struct text *other)
{
	for (int line = 0, facing = 0; line < text->count; line++, facing++) {
		int end = end_of_change(text, line);
		for (; line < end && end < text->count && !other->is_changed[facing] &&
		       same_line(line_of(text, line), line_of(text, end));
		     facing++) {
			text->is_changed[line++] = false;
			text->is_changed[end] = true;
			end = end_of_change(text, end);
		}
		line = end;
		facing = end_of_change(other, facing);
	}
}

static void add_range(struct buf *out, char mark, int first, int end)
{
	buf_printf(out, end - first == 1 ? " %c%d" : " %c%d,%d", mark, first + (end > first),
		   end - first);
}

static void add_line(struct buf *out, char mark, struct slice line)
{
	buf_add_byte(out, mark);
	buf_add(out, line.ptr, line.len);
	if (line.ptr[line.len - 1] != '\n')
		buf_add_text(out, "\n\\ No newline at end of file\n");
}

static void add_hunk(struct buf *out, const struct search *search, struct box box)
{
	buf_add_text(out, "@@");
	add_range(out, '-', box.old, box.old_end);
	add_range(out, '+', box.new, box.new_end);
	buf_add_text(out, " @@\n");
	while (box.old < box.old_end || box.new < box.new_end) {
		if (search->old.is_changed[box.old]) {
			add_line(out, '-', line_of(&search->old, box.old++));
		} else if (search->new.is_changed[box.new]) {
			add_line(out, '+', line_of(&search->new, box.new ++));
		} else {
			add_line(out, ' ', line_of(&search->old, box.old++));
			box.new ++;
		}
	}
}

/* Moves past the lines that both sides have, and returns their number. */
static int pass_common(const struct search *search, struct point *at)
{
	int first = at->old;
	for (; at->old < search->old.count && !search->old.is_changed[at->old] &&
	       !search->new.is_changed[at->new];
	     at->new ++)
		at->old++;
	return at->old - first;
}

static bool is_at_change(const struct search *search, struct point at)
{
	return search->old.is_changed[at.old] || search->new.is_changed[at.new];
}

static void add_hunks(struct buf *out, const struct search *search)
{
	struct point at = { 0 };
	for (int common = pass_common(search, &at); is_at_change(search, at);) {
		struct box box = { .old = at.old - MIN(common, CONTEXT),
				   .new = at.new - MIN(common, CONTEXT) };
		do {
			at.old = end_of_change(&search->old, at.old);
			at.new = end_of_change(&search->new, at.new);
			common = pass_common(search, &at);
		} while (common <= 2 * CONTEXT && is_at_change(search, at));
		box.old_end = at.old - MAX(common - CONTEXT, 0);
		box.new_end = at.new - MAX(common - CONTEXT, 0);
		add_hunk(out, search, box);
	}
}

void hunks_add(struct buf *out, struct slice old, struct slice new)
{
	auto_arena struct arena arena = { 0 };
	struct search search = { split_lines(&arena, old), split_lines(&arena, new) };
	choose_open_lines(&search.old, &search.new);
	int lines = search.old.open + search.new.open + 1;
	search.most_steps = MIN(lines, MAX(FEWEST_STEPS, MIN(MOST_STEPS, STEP_BUDGET / lines)));
	array_each(reached, search.reached) {
		int *diagonals =
			arena_alloc(&arena, (2 * (size_t)search.most_steps + 1) * sizeof(int));
		*reached = diagonals + search.most_steps;
	}
	mark_changes(&search, (struct box){ 0, search.old.open, 0, search.new.open });
	slide_down(&search.old, &search.new);
	slide_down(&search.new, &search.old);
	add_hunks(out, &search);
}
