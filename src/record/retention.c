#include "record/retention.h"

#include "record/store.h"

#define RETENTION_FILE "keep.json"
enum {
	RETENTION_VERSION = 1
};

enum retention retention_of(int dir)
{
	json_auto_t *stated = json_read_file(dir, RETENTION_FILE);
	if (!stated && errno == ENOENT)
		return RETENTION_UNSTATED;
	return json_is_false(json_object_get(stated, "keep")) ? RETENTION_RELEASED : RETENTION_KEPT;
}

int retention_set(int dir, enum retention retention)
{
	json_auto_t *stated =
		json_pack("{sisb}", "v", RETENTION_VERSION, "keep", retention == RETENTION_KEPT);
	return json_write_file(dir, RETENTION_FILE, stated);
}
