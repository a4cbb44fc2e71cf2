#include "programs/image/kernel/elf.h"

#include <elf.h>

#include "base/text.h"
#include "programs/image/oci.h"

#if defined(__x86_64__)
#define OWN_MACHINE EM_X86_64
#elif defined(__aarch64__)
#define OWN_MACHINE EM_AARCH64
#else
#define OWN_MACHINE EM_NONE
#endif
#define CUT_SHORT "it is damaged or cut short"
#define NEEDS_FIELD "depends="

bool is_elf(struct slice bytes)
{
	return bytes.len >= SELFMAG && memcmp(bytes.ptr, ELFMAG, SELFMAG) == 0;
}

static bool part_at(struct slice bytes, uint64_t offset, uint64_t len, struct slice *part)
{
	return offset <= bytes.len && len <= bytes.len && slice_skip(&bytes, (size_t)offset) &&
	       slice_take(&bytes, (size_t)len, part);
}

/* It is copied, since a table may lie at any alignment. */
static bool read_row(struct slice bytes, uint64_t table, size_t index, void *row, size_t size)
{
	struct slice part;
	if (table > bytes.len || !part_at(bytes, table + index * size, size, &part))
		return false;
	memcpy(row, part.ptr, size);
	return true;
}

static int read_header(struct slice bytes, Elf64_Ehdr *header, struct error *err)
{
	struct slice sections;
	if (!is_elf(bytes))
		return fail(err, "it is not an ELF file");
	if (!read_row(bytes, 0, 0, header, sizeof *header))
		return fail(err, CUT_SHORT);
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != OWN_MACHINE)
		return fail(err, "it is for another architecture than this machine's, "
				 "which is " OCI_ARCHITECTURE);
	return part_at(bytes, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr), &sections)
		       ? 0
		       : fail(err, CUT_SHORT);
}

int elf_check_kernel(struct slice bytes, struct error *err)
{
	Elf64_Ehdr header;
	bool loads = false, has_interpreter = false;
	if (read_header(bytes, &header, err) < 0)
		return -1;
	for (size_t i = 0; i < header.e_phnum; i++) {
		Elf64_Phdr segment;
		struct slice content;
		if (!read_row(bytes, header.e_phoff, i, &segment, sizeof segment) ||
		    !part_at(bytes, segment.p_offset, segment.p_filesz, &content))
			return fail(err, CUT_SHORT);
		loads |= segment.p_type == PT_LOAD;
		has_interpreter |= segment.p_type == PT_INTERP;
	}
	return loads && !has_interpreter && header.e_type == ET_EXEC
		       ? 0
		       : fail(err, "it is a program, a library or a module, and not a kernel");
}

static bool find_section(struct slice bytes, const Elf64_Ehdr *header, const char *wanted,
			 struct slice *content)
{
	Elf64_Shdr section;
	struct slice names, name;
	if (!read_row(bytes, header->e_shoff, header->e_shstrndx, &section, sizeof section) ||
	    !part_at(bytes, section.sh_offset, section.sh_size, &names))
		return false;
	for (size_t i = 0; i < header->e_shnum; i++)
		if (read_row(bytes, header->e_shoff, i, &section, sizeof section) &&
		    part_at(names, section.sh_name, strlen(wanted) + 1, &name) &&
		    memcmp(name.ptr, wanted, name.len) == 0)
			return part_at(bytes, section.sh_offset, section.sh_size, content);
	return false;
}

char *elf_module_needs(struct arena *arena, struct slice bytes, struct error *err)
{
	Elf64_Ehdr header;
	struct slice fields;
	if (read_header(bytes, &header, err) < 0)
		return NULL;
	if (!find_section(bytes, &header, ".modinfo", &fields))
		return fail_null(err, "it has no .modinfo section");
	for (const char *field; slice_take_string(&fields, &field);)
		if (text_starts(field, NEEDS_FIELD))
			return arena_strdup(arena, field + strlen(NEEDS_FIELD));
	return arena_strdup(arena, "");
}
