"""The x86-64 instructions that a borrowed thread runs: they start a thread for a Python script, and undo all else.

They need no help from stanch once they have begun, so stanch may be killed at any moment.
The block that they work from holds its own size, the addresses of `LIBC` and of `PYTHON`, and at byte 128 the script.
"""

import struct

LIBC = (
    "__errno_location",
    "pthread_attr_init",
    "pthread_attr_setdetachstate",
    "pthread_attr_setstacksize",
    "pthread_create",
)
PYTHON = (
    "Py_IsInitialized",
    "PyGILState_Ensure",
    "PyGC_Disable",
    "PyDict_New",
    "PyRun_StringFlags",
    "PyErr_Clear",
    "PyGC_Enable",
    "Py_DecRef",
    "PyGILState_Release",
)
WAS_COLLECTING = "c"
"""The script's variable that says whether the gc was on. The script must switch it on again."""

_SCRIPT_OFFSET = 128

LISTING = """
# On the borrowed thread. rbx is the block, r12 room for the vector registers, rbp the saved context.
83c8ff                        or eax, -1
83caff                        or edx, -1
490fae2424                    xsave64 [r12]
# Keep errno.
ff5308                        call [rbx+8]
4989c5                        mov r13, rax
448b30                        mov r14d, [rax]
# Copy the block to a mapping of its own, which the new thread will remove.
31ff                          xor edi, edi
8b33                          mov esi, [rbx]
ba03000000                    mov edx, 3
41ba22000000                  mov r10d, 0x22
4983c8ff                      or r8, -1
4531c9                        xor r9d, r9d
b809000000                    mov eax, 9
0f05                          syscall
4885c0                        test rax, rax
783e                          js restore
4889c7                        mov rdi, rax
89f1                          mov ecx, esi
4889de                        mov rsi, rbx
f3a4                          rep movsb
4889c3                        mov rbx, rax
# Start a detached thread with a stack of 4 MB.
4889e7                        mov rdi, rsp
ff5310                        call [rbx+16]
4889e7                        mov rdi, rsp
be01000000                    mov esi, 1
ff5318                        call [rbx+24]
4889e7                        mov rdi, rsp
be00004000                    mov esi, 0x400000
ff5320                        call [rbx+32]
488d7c2440                    lea rdi, [rsp+64]
4889e6                        mov rsi, rsp
488d1571000000                lea rdx, [rip+thread]
4889d9                        mov rcx, rbx
ff5328                        call [rbx+40]
# Put everything back.
45897500                      restore: mov [r13], r14d
83c8ff                        or eax, -1
83caff                        or edx, -1
490fae2c24                    xrstor64 [r12]
# If a signal has come that would have interrupted the thread's wait, the wait returns EINTR.
4889ec                        mov rsp, rbp
4889e7                        mov rdi, rsp
be08000000                    mov esi, 8
b87f000000                    mov eax, 127
0f05                          syscall
58                            pop rax
59                            pop rcx
4885c8                        test rax, rcx
7412                          jz unblock
48c7442470fcffffff            mov qword ptr [rsp+112], -4
488384248000000002            add qword ptr [rsp+128], 2
# The thread's own signal mask, then its registers. The return skips the red zone.
bf02000000                    unblock: mov edi, 2
4889e6                        mov rsi, rsp
31d2                          xor edx, edx
41ba08000000                  mov r10d, 8
b80e000000                    mov eax, 14
0f05                          syscall
58                            pop rax
415e415d415c415b415a41594158  pop r14; pop r13; pop r12; pop r11; pop r10; pop r9; pop r8
5f5e5d5b5a5958                pop rdi; pop rsi; pop rbp; pop rbx; pop rdx; pop rcx; pop rax
9d                            popfq
c28000                        ret 128
# The new thread. rdi is the block.
53554154                      thread: push rbx; push rbp; push r12
4889fb                        mov rbx, rdi
ff5330                        call [rbx+48]
85c0                          test eax, eax
7450                          jz end
# Take the GIL. The script starts with `c=0`, which becomes `c=1` if the gc was on.
ff5338                        call [rbx+56]
89c5                          mov ebp, eax
ff5340                        call [rbx+64]
008382000000                  add [rbx+130], al
ff5348                        call [rbx+72]
4989c4                        mov r12, rax
4885c0                        test rax, rax
741d                          jz failed
488dbb80000000                lea rdi, [rbx+128]
be01010000                    mov esi, 257
4c89e2                        mov rdx, r12
4c89e1                        mov rcx, r12
4531c0                        xor r8d, r8d
ff5350                        call [rbx+80]
4885c0                        test rax, rax
750f                          jnz release
ff5358                        failed: call [rbx+88]
f6838200000001                test byte ptr [rbx+130], 1
7403                          jz release
ff5360                        call [rbx+96]
4c89e7                        release: mov rdi, r12
ff5368                        call [rbx+104]
89ef                          mov edi, ebp
ff5370                        call [rbx+112]
4889df                        end: mov rdi, rbx
8b33                          mov esi, [rbx]
b80b000000                    mov eax, 11
0f05                          syscall
415c5d5b                      pop r12; pop rbp; pop rbx
c3                            ret
"""
CODE = bytes.fromhex("".join(line.split()[0] for line in LISTING.strip().splitlines() if not line.startswith("#")))


def block(addresses: dict[str, int], script: str) -> bytes:
    text = f"{WAS_COLLECTING}=0\n{script}\0".encode()
    words = [_SCRIPT_OFFSET + len(text), *(addresses[name] for name in LIBC + PYTHON)]
    return struct.pack(f"<{len(words)}Q", *words).ljust(_SCRIPT_OFFSET, b"\0") + text
