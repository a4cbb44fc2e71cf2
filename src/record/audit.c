#include "record/audit.h"

#include <sodium.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

static void start_chain(char head[AUDIT_HASH_LEN + 1])
{
	memset(head, '0', AUDIT_HASH_LEN);
	head[AUDIT_HASH_LEN] = '\0';
}

/* The hash leaves out the newline. */
static void hash_line(char head[AUDIT_HASH_LEN + 1], const char *line, size_t len)
{
	uint8_t digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256(digest, (const uint8_t *)line, len - (line[len - 1] == '\n'));
	sodium_bin2hex(head, AUDIT_HASH_LEN + 1, digest, sizeof digest);
}

int audit_reader_open(struct audit_reader *reader, const struct run *run, struct error *err)
{
	int fd = open_regular(run->dir, AUDIT_FILE, 0);
	*reader = (struct audit_reader){ .file = fd < 0 ? NULL : must_have(fdopen(fd, "r")) };
	return fd < 0 ? fail_errno(err, "cannot read the audit log of run %s", run->id) : 0;
}

bool audit_reader_next(struct audit_reader *reader)
{
	clearerr(reader->file);
	ssize_t len = getline(&reader->line, &reader->cap, reader->file);
	reader->len = len > 0 ? (size_t)len : 0;
	return len > 0;
}

void audit_reader_close(struct audit_reader *reader)
{
	if (reader->file)
		fclose(reader->file);
	free(reader->line);
}

static json_t *parse_line(const struct audit_reader *reader)
{
	return json_parse((struct slice){ (const uint8_t *)reader->line, reader->len });
}

int64_t time_of_line(const json_t *line)
{
	int64_t ms;
	return parse_moment(json_get_text(line, "time"), &ms, &(struct error){ 0 }) < 0 ? 0 : ms;
}

json_t *audit_first_event(const struct run *run)
{
	struct error err;
	AUTO(audit_reader_close) struct audit_reader reader = { 0 };
	if (audit_reader_open(&reader, run, &err) < 0 || !audit_reader_next(&reader))
		return NULL;
	return parse_line(&reader);
}

static int find_end(struct audit *audit, const struct run *run, struct error *err)
{
	AUTO(audit_reader_close) struct audit_reader reader = { 0 };
	if (audit_reader_open(&reader, run, err) < 0)
		return -1;
	bool torn = false;
	while (audit_reader_next(&reader)) {
		hash_line(audit->head, reader.line, reader.len);
		torn = reader.line[reader.len - 1] != '\n';
		audit->lines++;
	}
	/* Short of memory, a line would otherwise be chained to one in the middle. */
	if (!feof(reader.file))
		return fail_errno(err, "cannot read the audit log of run %s", run->id);
	/* A line that a crash cut short stays, as evidence, but must not swallow the next. */
	if (torn && write_all(audit->fd, "\n", 1) < 0)
		return fail_errno(err, "cannot write the audit log");
	audit->size += torn;
	return 0;
}

int audit_open(struct audit *audit, const struct run *run, const struct redactor *redactor,
	       struct error *err)
{
	*audit = (struct audit){ .run = run->id, .redactor = redactor };
	start_chain(audit->head);
	audit->fd = openat(run->dir, AUDIT_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (audit->fd < 0 || (audit->size = lseek(audit->fd, 0, SEEK_END)) < 0)
		return fail_errno(err, "cannot open the audit log");
	return audit->size ? find_end(audit, run, err) : 0;
}

int audit_append(struct audit *audit, const struct audit_line *line, struct error *err)
{
	if (write_all(audit->fd, line->text.data, line->text.len) < 0) {
		error_format(err, errno, "cannot write the audit log");
		if (ftruncate(audit->fd, audit->size) < 0)
			error_append(err, "its last line may be cut");
		return -1;
	}
	json_decref(audit->last_event);
	audit->last_event = json_incref(line->entry);
	audit->lines++;
	audit->size += (off_t)line->text.len;
	memcpy(audit->head, line->hash, sizeof audit->head);
	return 0;
}

struct audit_line audit_compose(const struct audit *audit, const char *event, json_t *fields)
{
	json_t *entry =
		must_have(json_pack("{sisIssssssss}", "v", RECORD_VERSION, "seq", audit->lines + 1,
				    "time", format_moment(wall_clock_ms()).text, "run", audit->run,
				    "event", event, "prev", audit->head));
	struct audit_line line = { entry };
	redact_json(audit->redactor, must_have(fields));
	must_have(json_object_update_missing_new(entry, fields) == 0 ? entry : NULL);
	json_add_line(&line.text, entry);
	hash_line(line.hash, line.text.data, line.text.len);
	return line;
}

void audit_line_free(struct audit_line *line)
{
	json_decref(line->entry);
	buf_free(&line->text);
}

int audit_write(struct audit *audit, const char *event, json_t *fields, struct error *err)
{
	AUTO(audit_line_free) struct audit_line line = audit_compose(audit, event, fields);
	return audit_append(audit, &line, err);
}

void audit_close(struct audit *audit)
{
	close_fd(&audit->fd);
	json_decref(audit->last_event);
	audit->last_event = NULL;
}

static int check_line(const struct audit_reader *reader, const struct run *run,
		      const struct audit_check *check, struct error *err)
{
	json_auto_t *entry = parse_line(reader);
	json_int_t number = check->lines + 1, seq = json_get_int(entry, "seq");
	if (reader->line[reader->len - 1] != '\n')
		return fail(err, "line %lld is cut short", number);
	if (!json_is_object(entry))
		return fail(err, "line %lld is not a JSON object", number);
	if (!text_equal(json_get_text(entry, "run"), run->id))
		return fail(err, "line %lld belongs to another run", number);
	if (seq != number)
		return fail(err, "line %lld has seq %lld, so lines were removed, added or moved",
			    number, seq);
	if (!text_equal(json_get_text(entry, "prev"), check->head))
		return fail(err,
			    "line %lld does not follow from the line before it, so one of them "
			    "was edited",
			    number);
	return 0;
}

int audit_adopt(struct audit *audit, struct slice line, struct error *err)
{
	AUTO(audit_line_free) struct audit_line whole = { 0 };
	struct audit_check check = { audit->lines };
	struct run run = NO_RUN;
	/* `logs --json` prints it as it is. */
	for (size_t i = 0; i < line.len; i++)
		if (line.ptr[i] < ' ' || line.ptr[i] > 0x7f)
			return fail(err, "line %lld is not plain ASCII", audit->lines + 1);
	buf_add(&whole.text, line.ptr, line.len);
	buf_add_byte(&whole.text, '\n');
	hash_line(whole.hash, whole.text.data, whole.text.len);
	memcpy(check.head, audit->head, sizeof check.head);
	snprintf(run.id, sizeof run.id, "%s", audit->run);
	whole.entry = json_parse(line);
	struct audit_reader reader = { .line = whole.text.data, .len = whole.text.len };
	return check_line(&reader, &run, &check, err) < 0 ? -1 : audit_append(audit, &whole, err);
}

int audit_verify(const struct run *run, const char *wanted, struct audit_check *check,
		 struct error *err)
{
	AUTO(audit_reader_close) struct audit_reader reader = { 0 };
	*check = (struct audit_check){ 0 };
	start_chain(check->head);
	if (audit_reader_open(&reader, run, err) < 0)
		return -1;
	while (audit_reader_next(&reader)) {
		if (check_line(&reader, run, check, err) < 0)
			return -1;
		hash_line(check->head, reader.line, reader.len);
		check->lines++;
		if (wanted && text_equal(wanted, check->head))
			check->wanted_line = check->lines;
	}
	return 0;
}
