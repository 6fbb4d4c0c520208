"""What `jitfront.autograd` means in compiled code. The transform itself is only imported when it is first needed."""
