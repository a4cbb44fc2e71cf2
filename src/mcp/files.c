/* The tools that read, write, edit and list files. The sandbox does the work, as the workload. */
#include "base/base64.h"
#include "base/text.h"
#include "mcp/session.h"

enum {
	LARGEST_IMAGE = 3840 << 10, /* 5 MiB in base64 */
	LONGEST_PART = 64 << 10     /* of a file or a listing, in one answer */
};

static const char *path_of(const struct job *job)
{
	return json_get_text(job->arguments, "path");
}

static uint64_t count_of(const struct job *job, const char *name, uint64_t otherwise)
{
	const json_t *value = json_object_get(job->arguments, name);
	return value ? (uint64_t)json_number_value(value) : otherwise;
}

static struct slice text_of(const struct job *job, const char *name)
{
	return json_bytes(json_object_get(job->arguments, name));
}

static void order_on_file(struct job *job, enum operation task, void (*then)(struct job *job))
{
	struct order order = order_of(&job->arena, task, (const char *[]){ path_of(job) }, 1);
	job_order(job, &order, then);
}

/* Keeps the wanted lines, and only counts the others. */
static void take_lines(struct job *job, struct slice bytes)
{
	uint64_t first = count_of(job, "offset", 1), most = count_of(job, "limit", UINT64_MAX);
	while (bytes.len) {
		const uint8_t *end = memchr(bytes.ptr, '\n', bytes.len);
		struct slice line;
		slice_take(&bytes, end ? (size_t)(end - bytes.ptr) + 1 : bytes.len, &line);
		if (job->newlines + 1 >= first && job->lines_taken < most && !job->is_cut) {
			size_t room = LONGEST_PART - job->content.len;
			job->is_cut = line.len > room;
			buf_add(&job->content, line.ptr, job->is_cut ? room : line.len);
			job->lines_taken += end && !job->is_cut;
		}
		job->newlines += end != NULL;
		job->is_mid_line = !end;
	}
}

/* What the reader has not got, or NULL. A cut line is dropped, unless it is the only one. */
static const char *describe_rest(struct job *job)
{
	unsigned long long first = count_of(job, "offset", 1), last = first - 1 + job->lines_taken;
	unsigned long long lines = job->newlines + job->is_mid_line;
	const char *line_end = memrchr(buf_text(&job->content), '\n', job->content.len);
	if (job->is_cut && !line_end)
		return arena_printf(
			&job->arena,
			"[cordon: line %llu of %llu is cut after %s; run a command to see "
			"the rest of it]",
			first, lines, format_size(LONGEST_PART).text);
	if (job->is_cut)
		buf_truncate(&job->content, (size_t)(line_end - job->content.data) + 1);
	if (first > lines && first > 1)
		return arena_printf(&job->arena,
				    "[cordon: offset %llu is past the end; there are %llu lines]",
				    first, lines);
	if (first > lines)
		return arena_printf(&job->arena, "[cordon: there are %llu lines]", lines);
	if (last >= lines || (job->content.len && job->content.data[job->content.len - 1] != '\n'))
		return NULL;
	return arena_printf(&job->arena,
			    "[cordon: lines %llu to %llu of %llu; go on with offset %llu]", first,
			    last, lines, last + 1);
}

static void add_note(struct job *job, const char *note)
{
	if (note)
		json_push(json_object_get(job->answer, "content"),
			  json_pack("{ssso}", "type", "text", "text", json_text(note)));
}

static void answer_with_lines(struct job *job)
{
	auto_buf struct buf text = { 0 };
	const char *rest = describe_rest(job);
	if (strlen(buf_text(&job->content)) != job->content.len) {
		job_fail(job,
			 "%s holds NUL bytes, so it is binary or UTF-16; run od or iconv on it",
			 path_of(job));
		return;
	}
	bool is_exact = text_add_as_utf8(&text, buf_text(&job->content), job->content.len);
	job_answer(job, buf_text(&text), NULL, false);
	add_note(job, rest);
	add_note(job, is_exact ? NULL : "[cordon: bytes that are not UTF-8 are shown as U+FFFD]");
}

/* The kinds that models take, by their first bytes. */
static const char *image_type(const struct buf *start)
{
	static const struct {
		size_t at;
		const char *sign, *type;
	} kinds[] = { { 0, "\x89PNG\r\n\x1a\n", "image/png" },
		      { 0, "\xff\xd8\xff", "image/jpeg" },
		      { 0, "GIF87a", "image/gif" },
		      { 0, "GIF89a", "image/gif" },
		      { 8, "WEBPVP8", "image/webp" } };
	/* Each has a NUL early on, which text that merely starts with those letters has not. */
	if (!memchr(buf_text(start), '\0', start->len))
		return NULL;
	array_each(kind, kinds)
		if (start->len > kind->at && text_starts(start->data + kind->at, kind->sign))
			return kind->type;
	return NULL;
}

static void take_file(struct job *job, struct slice bytes)
{
	if (job->image.len <= LARGEST_IMAGE &&
	    (job->image.len < LONGEST_PART || image_type(&job->image)))
		buf_add(&job->image, bytes.ptr, bytes.len);
	take_lines(job, bytes);
}

static void on_file_read(struct job *job)
{
	const char *type = image_type(&job->image);
	if (answer_if_failed(job))
		return;
	if (!type)
		answer_with_lines(job);
	else if (job->image.len > LARGEST_IMAGE)
		job_fail(job,
			 "%s is an image of over %s, which is more than a model takes; run a "
			 "command that shrinks it",
			 path_of(job), format_size(LARGEST_IMAGE).text);
	else
		job->answer = json_pack(
			"{s[{ssssss}]sb}", "content", "type", "image", "mimeType", type, "data",
			base64_of(&job->arena, slice_of(&job->image), false), "isError", false);
}

void begin_read_file(struct job *job)
{
	job->take_output = take_file;
	order_on_file(job, OPERATION_READ, on_file_read);
}

static void on_listed(struct job *job)
{
	if (answer_if_failed(job))
		return;
	describe_rest(job);
	job_answer(job, job->content.len ? job->content.data : "[cordon: the folder is empty]",
		   NULL, false);
	add_note(job, job->is_cut ? "[cordon: the listing is cut; list a folder further down, or "
				    "fewer levels]"
				  : NULL);
}

void begin_list_files(struct job *job)
{
	const char *depth =
		arena_printf(&job->arena, "%llu", (unsigned long long)count_of(job, "depth", 1));
	struct order order =
		order_of(&job->arena, OPERATION_LIST, (const char *[]){ path_of(job), depth }, 2);
	job->take_output = take_lines;
	job_order(job, &order, on_listed);
}

static void on_written(struct job *job)
{
	if (!answer_if_failed(job))
		answer_with_result(job, arena_printf(&job->arena, "wrote %zu bytes to %s",
						     job->input.len, path_of(job)));
}

void begin_write_file(struct job *job)
{
	struct slice content = text_of(job, "content");
	buf_add(&job->input, content.ptr, content.len);
	order_on_file(job, OPERATION_WRITE, on_written);
}

static void take_whole(struct job *job, struct slice bytes)
{
	buf_add(&job->content, bytes.ptr, bytes.len);
	if (job->content.len > LARGEST_EDITED)
		job_fail(job, "%s is over %s, the most that edit_file takes; run sed on it",
			 path_of(job), format_size(LARGEST_EDITED).text);
}

/* Stops early once the result is too large. Returns how many it replaced. */
static size_t replace(struct slice content, struct slice old, struct slice new, struct buf *out)
{
	size_t count = 0;
	const uint8_t *found;
	buf_truncate(out, 0);
	while (content.len && out->len <= LARGEST_EDITED &&
	       (found = memmem(content.ptr, content.len, old.ptr, old.len))) {
		buf_add(out, content.ptr, (size_t)(found - content.ptr));
		buf_add(out, new.ptr, new.len);
		slice_skip(&content, (size_t)(found - content.ptr) + old.len);
		count++;
	}
	buf_add(out, content.ptr, content.len);
	return count;
}

static bool ends_lines_with_crlf(struct slice content)
{
	struct slice line;
	bool has_lines = false;
	for (; slice_take_until(&content, '\n', &line); has_lines = true)
		if (!line.len || line.ptr[line.len - 1] != '\r')
			return false;
	return has_lines;
}

static struct slice with_crlf(struct slice text, struct buf *out)
{
	for (size_t i = 0; i < text.len; i++) {
		if (text.ptr[i] == '\n' && (i == 0 || text.ptr[i - 1] != '\r'))
			buf_add_byte(out, '\r');
		buf_add_byte(out, text.ptr[i]);
	}
	return slice_of(out);
}

static bool occurs_twice(struct slice content, struct slice old)
{
	const uint8_t *first = memmem(content.ptr, content.len, old.ptr, old.len);
	return first && slice_skip(&content, (size_t)(first - content.ptr) + 1) &&
	       memmem(content.ptr, content.len, old.ptr, old.len);
}

static void on_read_for_edit(struct job *job)
{
	auto_buf struct buf old_crlf = { 0 };
	auto_buf struct buf new_crlf = { 0 };
	struct slice content = slice_of(&job->content);
	struct slice old = text_of(job, "old_text"), new = text_of(job, "new_text");
	if (answer_if_failed(job))
		return;
	/* Models write LF whatever they have read. */
	if (ends_lines_with_crlf(content)) {
		old = with_crlf(old, &old_crlf);
		new = with_crlf(new, &new_crlf);
	}
	size_t count = replace(content, old, new, &job->input);
	if (count == 0)
		job_fail(job, "old_text is not in %s, so nothing was changed", path_of(job));
	else if (!json_get_bool(job->arguments, "replace_all") && occurs_twice(content, old))
		job_fail(job,
			 "old_text is in %s more than once, so nothing was changed; give more of "
			 "the text around it, or set replace_all",
			 path_of(job));
	else if (job->input.len > LARGEST_EDITED)
		job_fail(job, "%s would grow over %s, so nothing was changed", path_of(job),
			 format_size(LARGEST_EDITED).text);
	else
		order_on_file(job, OPERATION_WRITE, on_written);
}

void begin_edit_file(struct job *job)
{
	job->take_output = take_whole;
	if (text_of(job, "old_text").len)
		order_on_file(job, OPERATION_READ, on_read_for_edit);
	else
		job_fail(job, "old_text is empty; write_file makes a new file");
}
