"""The flows that find the ports which a frame is for, once its sender's verdict has passed it."""
